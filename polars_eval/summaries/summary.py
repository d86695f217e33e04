"""A task's state, kept: it merges with others, goes to disk, and answers with no row read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polars_eval.decisions.gate import Gate, message_first
from polars_eval.decisions.thresholds import pick_threshold, require_reusable
from polars_eval.errors import EvalError, listing
from polars_eval.inference.intervals import CI
from polars_eval.inputs.arguments import as_list
from polars_eval.inputs.segments import By, named_keys, resolve_keys
from polars_eval.inputs.thresholds import Grid, Thresholds
from polars_eval.metrics.metric import Metric
from polars_eval.metrics.request import Asked
from polars_eval.state import cells
from polars_eval.state.base import State
from polars_eval.state.cells import CELLS
from polars_eval.state.needs import SCORES, Needs, of_type
from polars_eval.state.reading import read_state
from polars_eval.state.reducing import Reduced
from polars_eval.summaries import loading, merging, sources, storage
from polars_eval.summaries.contents import COMPUTED_KEY
from polars_eval.summaries.measures import require_answerable
from polars_eval.summaries.merging import Parts
from polars_eval.summaries.sources import StorageOptions
from polars_eval.tables import bins as bin_tables
from polars_eval.tables import confusion, sweeps
from polars_eval.tables import metrics as metric_tables
from polars_eval.tables.bins import Strategy
from polars_eval.tables.confusion import Normalize
from polars_eval.tables.question import Question
from polars_eval.writing import PathName

if TYPE_CHECKING:
    from polars_eval.charts import Plots


class Summary:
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

    def __init__(self, parts: Parts) -> None:
        self._parts, self._contents = parts, parts.contents
        self._settings, self._keys = parts.contents.settings, list(parts.contents.keys)

    @property
    def _reduced(self) -> Reduced:
        return self._parts.reduced

    def __add__(self, other: Summary) -> Summary:
        if not isinstance(other, Summary):
            return NotImplemented
        return Summary(self._parts.plus(other._contents, other._reduced))

    def __radd__(self, other: int) -> Summary:
        """Lets the built-in `sum` start from 0."""
        return self if other == 0 else NotImplemented

    def __repr__(self) -> str:
        rows = self._reduced.tables[CELLS][cells.N].sum()
        segments = cells.distinct(self._reduced.segments).height
        by = f" in {segments:,} segments by {listing(self._keys)}" if self._keys else ""
        return f"<{self._settings.kind} summary: {self._settings}; {rows:,} rows{by}>"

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
        in_key_order = merging.rolled_up(self._reduced, self._reduced.segments)
        storage.write(path, self._contents, in_key_order, storage_options)

    def _key_table(self) -> pl.DataFrame:
        return named_keys(self._reduced.segments, self._keys)

    def _state(self, needs: Needs, by: By) -> tuple[pl.DataFrame, State]:
        keys = merging.resolve_by(by, self._key_table())
        grids = of_type(needs, Grid)
        wanted = {CELLS: True, "grid": bool(grids), "bins": SCORES in needs}
        tables = {n: t for n, t in self._reduced.tables.items() if wanted.get(n.split()[0])}
        reduced = merging.rolled_up_by(replace(self._reduced, tables=tables), self._keys, keys)
        needs = needs - set(grids) | ({self._contents.grid} if grids else set())
        state = read_state(self._settings, needs, reduced, stored=True)
        return named_keys(reduced.segments, list(keys)), state

    def _run(
        self, needs: Needs, metrics: Sequence[Metric], by: By, finish: Callable[..., pl.DataFrame]
    ) -> pl.DataFrame:
        require_answerable(self._settings, needs, metrics, self._reduced.tables)
        for rule, message in self._reduced.broken.items():
            if rule in needs:
                raise EvalError(message)
        with np.errstate(all="ignore"):
            return finish(*self._state(needs, by))

    def _ask(self, question: Question, by: By, overall: bool) -> pl.DataFrame:
        return self._run(question.needs, question.metrics, by, partial(question.table, overall))

    def _require(self, verb: str, *kinds: str) -> None:
        if self._settings.kind not in kinds:
            raise EvalError(
                f"A {self._settings.kind} summary cannot answer {verb}, which is for "
                f"{' and '.join(kinds)} tasks. Use .metrics(...)."
            )

    def __getattr__(self, name: str) -> object:
        if name in ("roc_curve", "pr_curve", "lift", "compare", "worst_segments", "gaps", "report"):

            def refuse(*_: object, **__: object) -> None:
                raise EvalError(
                    f"A summary cannot answer {name}, which takes the rows. Ask the task itself."
                )

            return refuse
        raise AttributeError(f"'Summary' object has no attribute {name!r}")

    def metrics(
        self, *metrics: Asked, by: By = None, overall: bool = False, ci: CI | None = None
    ) -> pl.DataFrame:
        """As the task's `metrics`.

        Examples
        --------
        >>> log = pl.DataFrame({"day": [1, 2], "y": [1.0, 2.0], "p": [1.5, 2.0]})
        >>> log.eval.regression("y", "p").summarize(by="day").metrics("mae").rows()
        [(2, 0, 0.25)]
        """
        return self._ask(metric_tables.metrics(self._settings, metrics, ci), by, overall)

    def confusion_matrix(
        self,
        normalize: Normalize = None,
        zeros: bool = True,
        *,
        by: By = None,
        overall: bool = False,
    ) -> pl.DataFrame:
        """As the task's `confusion_matrix`. `normalize` and `zeros` are for multiclass.

        Examples
        --------
        >>> summary = pl.DataFrame({"y": [1, 0], "p": [1, 1]}).eval.binary("y", "p").summarize()
        >>> summary.confusion_matrix().row(0, named=True)
        {'tp': 1, 'fp': 1, 'fn': 0, 'tn': 0}
        """
        self._require("confusion_matrix", "binary", "multiclass")
        if self._settings.kind == "binary" and normalize is None:
            return self._ask(confusion.binary(), by, overall)
        self._require("normalize=", "multiclass")
        return self._ask(confusion.multiclass(normalize, zeros), by, overall)

    def one_vs_all(
        self, *metrics: Asked, by: By = None, overall: bool = False, ci: CI | None = None
    ) -> pl.DataFrame:
        """As the task's `one_vs_all`.

        Examples
        --------
        >>> task = pl.DataFrame({"y": ["a", "b"], "p": ["a", "a"]}).eval.multiclass("y", "p")
        >>> task.summarize().one_vs_all("recall")["recall"].to_list()
        [1.0, 0.0]
        """
        self._require("one_vs_all", "multiclass")
        return self._ask(metric_tables.one_vs_all(self._settings, metrics, ci), by, overall)

    def threshold_sweep(
        self,
        *metrics: Asked,
        thresholds: Thresholds | None = None,
        by: By = None,
        overall: bool = False,
    ) -> pl.DataFrame:
        """As the task's `threshold_sweep`, at all of the summary's thresholds or at some of them.

        Examples
        --------
        >>> task = pl.DataFrame({"y": [1, 0], "s": [0.9, 0.6]}).eval.binary("y", score="s")
        >>> task.summarize(thresholds=3).threshold_sweep()["fp"].to_list()
        [1, 1, 0]
        """
        self._require("threshold_sweep", "binary", "multiclass")
        grid = self._contents.thresholds if thresholds is None else thresholds
        return self._ask(sweeps.threshold_sweep(self._settings, metrics, grid), by, overall)

    def pick_threshold(
        self,
        *,
        maximize: str | pl.Expr | None = None,
        minimize: str | pl.Expr | None = None,
        where: pl.Expr | None = None,
        thresholds: Thresholds | None = None,
        by: By = None,
        overall: bool = False,
    ) -> pl.DataFrame:
        """As the task's `pick_threshold`, among the summary's thresholds.

        Examples
        --------
        >>> task = pl.DataFrame({"y": [1, 0], "s": [0.9, 0.6]}).eval.binary("y", score="s")
        >>> task.summarize().pick_threshold()["threshold"].item()
        0.9
        """
        self._require("pick_threshold", "binary")
        grid = self._contents.thresholds if thresholds is None else thresholds
        picked = self._ask(
            pick_threshold(self._settings, maximize, minimize, where, grid), by, overall
        )
        schema = self._key_table().schema
        require_reusable(by, schema)
        for name in resolve_keys(by, schema):
            if message := self._reduced.broken.get(COMPUTED_KEY + name):
                raise EvalError(message)
        return picked

    def calibration(
        self,
        bins: Thresholds = 10,
        strategy: Strategy = "uniform",
        *,
        by: By = None,
        overall: bool = False,
    ) -> pl.DataFrame:
        """As the task's `calibration`, with edges among the tenths and the summary's thresholds.

        Examples
        --------
        >>> task = pl.DataFrame({"y": [1, 0], "s": [0.9, 0.6]}).eval.binary("y", score="s")
        >>> task.summarize().calibration(bins=2).rows()
        [(0.5, 1.0, 2, 0.75, 0.5)]
        """
        self._require("calibration", "binary", "multiclass")
        return self._ask(bin_tables.calibration(self._settings, bins, strategy), by, overall)

    @message_first
    def check(
        self,
        *conditions: pl.Expr | Iterable[pl.Expr],
        by: By = None,
        min_n: int = 0,
        ci: CI | None = None,
    ) -> pl.DataFrame:
        """As the task's `check`. Conditions may also name `roc_auc_error`.

        Examples
        --------
        >>> task = pl.DataFrame({"y": [1, 0], "s": [0.9, 0.6]}).eval.binary("y", score="s")
        >>> task.summarize().check(pl.col("roc_auc") - pl.col("roc_auc_error") >= 0.8).rows()
        [(2, 0, 1.0, 0.0)]
        """
        gate = Gate(self._settings, conditions, min_n, ci)
        return self._run(gate.needs, gate.columns.metrics, by, gate.table)

    @property
    def plot(self) -> Plots:
        """Altair charts of this summary's verbs. Needs the `plot` extra.

        Examples
        --------
        >>> task = pl.DataFrame({"y": [1, 0], "s": [0.9, 0.6]}).eval.binary("y", score="s")
        >>> chart = task.summarize().plot.threshold_sweep()
        """
        from polars_eval.charts import Plots

        return Plots(self)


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
    paths = sources.find(source, storage_options)
    return Summary(loading.load(paths, None if by is None else as_list(by), storage_options))
