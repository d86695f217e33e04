"""A task's state, kept: it merges with others, goes to disk, and answers with no row read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inputs.arguments import as_list
from polars_eval.inputs.models import describe
from polars_eval.inputs.segments import By, Each
from polars_eval.inputs.thresholds import Thresholds
from polars_eval.kinds import unit_of
from polars_eval.questions.question import Question
from polars_eval.state.columns import N
from polars_eval.summaries import loading, storage
from polars_eval.summaries.listing import StorageOptions, find
from polars_eval.summaries.merging import Parts, added
from polars_eval.summaries.source import SummarySource
from polars_eval.tasks.classifiers import BinaryVerbs, CurveVerbs, MulticlassVerbs
from polars_eval.tasks.verbs import SourceVerbs
from polars_eval.writing import PathName

_NEED_ROWS = {*vars(CurveVerbs), "compare", "leaderboard", "worst_segments", "gaps"}


class NoSuchVerb(EvalError, AttributeError):
    """A summary lacks the verbs that it can't answer, and says why if one is asked for."""


class Summary(SourceVerbs[pl.DataFrame]):
    """From `task.summarize`, `pe.summarize_files` or `pe.read_summary`. `a + b` merges two.

    Its verbs are the task's, and give DataFrames. `by` takes any of its keys, or expressions over
    them. Metrics of counts and sums are exact; `roc_auc` comes with the bound `roc_auc_error`.

    Examples
    --------
    >>> monday = pl.DataFrame({"y": [1, 0], "p": [1, 1]}).eval.binary("y", "p").summarize()
    >>> tuesday = pl.DataFrame({"y": [1, 0], "p": [0, 0]}).eval.binary("y", "p").summarize()
    >>> monday + tuesday
    <binary summary: actual='y', predicted='p'; 4 rows>
    """

    _by_kind: ClassVar[dict[str, type[Summary]]] = {}

    def __init_subclass__(cls, kind: str) -> None:
        """A kind of task with verbs of its own has a subclass, which offers them."""
        Summary._by_kind[kind] = cls

    @staticmethod
    def _of(models: Sequence[Parts]) -> Summary:
        return Summary._by_kind.get(models[0].contents.settings.kind, Summary)(models)

    def __init__(self, models: Sequence[Parts]) -> None:
        self._models, self._settings = models, models[0].contents.settings
        self._source = SummarySource(models)

    def _plus(self, other: Summary, same_task: bool = False) -> Self:
        return type(self)(added(self._models, [each.stored for each in other._models], same_task))

    def _ask(self, question: Question, by: By | Each, overall: bool) -> pl.DataFrame:
        return self._source.answer(question, by, overall)

    def _thresholds(self, given: Thresholds | None) -> Thresholds | None:
        return self._source.thresholds if given is None else given

    def __getattr__(self, name: str) -> Any:
        kinds = [kind for kind, own in self._by_kind.items() if hasattr(own, name)]
        if name.startswith("_") or not (kinds or name in _NEED_ROWS):
            raise AttributeError(f"'Summary' object has no attribute {name!r}")
        if not kinds:
            raise NoSuchVerb(
                f"A summary cannot answer {name}, which takes the rows. Ask the task itself."
            )
        raise NoSuchVerb(
            f"A {self._settings.kind} summary cannot answer {name}, which is for "
            f"{' and '.join(kinds)} tasks. Use .metrics(...)."
        )

    def __add__(self, other: Summary) -> Self:
        if not isinstance(other, Summary):
            return NotImplemented
        return self._plus(other)

    def __radd__(self, other: int) -> Self:
        """Lets the built-in `sum` start from 0."""
        return self if other == 0 else NotImplemented

    def __repr__(self) -> str:
        reduced, keys = self._models[0].reduced, self._models[0].contents.keys
        by = f" in {reduced.size:,} segments by {listing(keys)}" if keys else ""
        size = f"{reduced.cells[N].sum():,} {unit_of(self._settings).plural}{by}"
        return f"<{self._settings.kind} summary: {describe(self._source.models)}; {size}>"

    def write(self, path: PathName, *, storage_options: StorageOptions = None) -> None:
        """Store as one Parquet file. An interrupted write leaves any earlier file whole.

        `path` may be a cloud URL, with `storage_options` as in `pl.scan_parquet`.

        Examples
        --------
        >>> import tempfile
        >>> summary = pl.DataFrame({"y": [1, 0], "p": [1, 1]}).eval.binary("y", "p").summarize()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     summary.write(f"{folder}/monday.parquet")
        """
        in_key_order = [
            (each.contents, each.reduced.rolled_up(each.reduced.segments)) for each in self._models
        ]
        storage.write(path, in_key_order, storage_options)


# Type checkers allow any verb on a Summary, whose kind may be known only once a file is read. The
# annotation below hides `__getattr__` from them, so they report a verb that a known kind lacks.
class BinarySummary(Summary, BinaryVerbs[pl.DataFrame], kind="binary"):
    __getattr__: ClassVar[None]  # type: ignore[assignment, misc]


class MulticlassSummary(Summary, MulticlassVerbs[pl.DataFrame], kind="multiclass"):
    __getattr__: ClassVar[None]  # type: ignore[assignment, misc]


class RegressionSummary(Summary, kind="regression"):
    __getattr__: ClassVar[None]  # type: ignore[assignment, misc]


class RetrievalSummary(Summary, kind="retrieval"):
    __getattr__: ClassVar[None]  # type: ignore[assignment, misc]


def read_summary(
    source: PathName | Iterable[PathName], *, by: By = None, storage_options: StorageOptions = None
) -> Summary:
    """Read stored summaries as one.

    Parameters
    ----------
    source
        A file, a folder, a glob, or a list of those, as paths or cloud URLs.
    by
        The keys to keep, or expressions over them. Each file is rolled up to these as it is read,
        so memory does not grow with the number of files. By default, all keys are kept.
    storage_options
        How to connect to a cloud provider, as in `pl.scan_parquet`.

    Examples
    --------
    >>> import tempfile
    >>> summary = pl.DataFrame({"y": [1, 0], "p": [1, 1]}).eval.binary("y", "p").summarize()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     summary.write(f"{folder}/monday.parquet")
    ...     summary.write(f"{folder}/tuesday.parquet")
    ...     pe.read_summary(f"{folder}/*.parquet")
    <binary summary: actual='y', predicted='p'; 4 rows>
    """
    paths = find(source, storage_options)
    return Summary._of(loading.load(paths, None if by is None else as_list(by), storage_options))
