"""The tasks on a frame, and the verbs that only they have."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Generic, TypeVar, cast

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inference.intervals import CI
from polars_eval.inputs.arguments import Column, as_list, expand
from polars_eval.inputs.models import describe, threshold_of, without_model
from polars_eval.inputs.segments import By, Each
from polars_eval.inputs.spec import ClassScores, Spec
from polars_eval.inputs.thresholds import Threshold, Thresholds
from polars_eval.kinds import KINDS
from polars_eval.questions.comparing import Comparison
from polars_eval.questions.gaps import Gaps
from polars_eval.questions.leaderboard import Leaderboard
from polars_eval.questions.question import Question
from polars_eval.questions.request import Asked
from polars_eval.questions.searching import Search
from polars_eval.sources.frames import FrameSource
from polars_eval.state.needs import Needs
from polars_eval.summaries.contents import Contents, describe_keys
from polars_eval.summaries.merging import Parts
from polars_eval.tasks.classifiers import BinaryVerbs, CurveVerbs, MulticlassVerbs
from polars_eval.tasks.summaries import (
    BinarySummary,
    MulticlassSummary,
    RegressionSummary,
    RetrievalSummary,
    Summary,
)
from polars_eval.tasks.verbs import SourceVerbs

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
OwnSummary = TypeVar("OwnSummary", bound=Summary)


class Task(SourceVerbs[Frame], Generic[Frame, OwnSummary]):
    """A frame, and which of its columns hold the predictions of a model, or of several."""

    def __init__(self, data: Frame, *specs: Spec) -> None:
        self._data: Frame = data
        self._specs, self._settings = specs, specs[0].settings
        self._source: FrameSource = FrameSource(data, *specs)

    def __repr__(self) -> str:
        data = self._data
        rows = f"{data.height:,} rows" if isinstance(data, pl.DataFrame) else "lazy"
        return f"<{self._settings.kind} task: {describe(self._source.models)}; {rows}>"

    def _ask(self, question: Question, by: By | Each, overall: bool, *rivals: Spec) -> Frame:
        source = FrameSource(self._data, *self._specs, *rivals)
        if isinstance(self._data, pl.DataFrame):
            return source.answer(question, by, overall)
        return source.answer_lazily(question, by, overall)

    def compare(
        self,
        challenger: ClassScores,
        *metrics: Asked,
        threshold: Threshold | None = None,
        by: By | Each = None,
        overall: bool = False,
        ci: CI = 0.95,
    ) -> Frame:
        """Test a second model against this one, on the rows that are complete for both.

        `challenger` stands in for `score`, `predicted`, `scores` or `quantiles`, and `threshold` is
        its own.

        There is a row for each segment and metric. `verdict` is "better" or "worse" where the
        p-value, adjusted over the segments by Holm's method, is below 1 - `ci`; else "unclear".
        It is null for a metric that has no direction or no test.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1] * 20, "old": [1, 0] * 10, "new": [1] * 20})
        >>> result = log.eval.binary("y", "old").compare("new", "recall")
        >>> result.select("metric", "difference", "p_value", "verdict")
        shape: (1, 4)
        ┌────────┬────────────┬──────────┬─────────┐
        │ metric ┆ difference ┆ p_value  ┆ verdict │
        │ ---    ┆ ---        ┆ ---      ┆ ---     │
        │ str    ┆ f64        ┆ f64      ┆ str     │
        ╞════════╪════════════╪══════════╪═════════╡
        │ recall ┆ 0.5        ┆ 0.001953 ┆ better  │
        └────────┴────────────┴──────────┴─────────┘
        """
        if self._settings.model is not None:
            raise EvalError(
                "compare tests one model against a challenger, and this task takes several. Add "
                "the challenger to them and use .leaderboard(), or name one model's column."
            )
        model = expand(challenger, self._data)
        if model is not challenger and len(model) == 1:  # A selector may pick a single column.
            (model,) = model
        rival = KINDS[self._settings.kind].challenger(self._specs[0], model, self._data)
        if threshold is not None:
            rival = rival.with_threshold(threshold_of(threshold, None, self._data))
        return self._ask(
            Comparison(self._settings, rival.settings, metrics, ci), by, overall, rival
        )

    def leaderboard(
        self,
        metric: str | None = None,
        *,
        by: By | Each = None,
        overall: bool = False,
        ci: CI = 0.95,
    ) -> Frame:
        """Rank the models of a task that has several, best first, and test each against the leader.

        `metric` must have a direction. By default it is `roc_auc` given binary scores, and else
        `accuracy`, `rmse` or `ndcg_10`. `low` and `high` are a model's own interval, and `behind`
        is its distance to the leader.

        The tests are those of `compare`. `p_adjusted` allows for the whole table, and for the
        leader having been picked from the data. `verdict` is "worse" where it is below 1 - `ci`,
        "contender" for a model that can't be told from the best, and "best" for a leader with no
        other contender. It is null for an undefined value, and for a metric that has no test.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1] * 20, "old": [1, 0] * 10, "new": [1] * 20})
        >>> board = log.eval.binary("y", ["old", "new"]).leaderboard("recall")
        >>> board.select("model", "rank", "value", "behind", "verdict")
        shape: (2, 5)
        ┌───────┬──────┬───────┬────────┬─────────┐
        │ model ┆ rank ┆ value ┆ behind ┆ verdict │
        │ ---   ┆ ---  ┆ ---   ┆ ---    ┆ ---     │
        │ enum  ┆ i64  ┆ f64   ┆ f64    ┆ str     │
        ╞═══════╪══════╪═══════╪════════╪═════════╡
        │ new   ┆ 1    ┆ 1.0   ┆ 0.0    ┆ best    │
        │ old   ┆ 2    ┆ 0.5   ┆ 0.5    ┆ worse   │
        └───────┴──────┴───────┴────────┴─────────┘
        """
        return self._ask(Leaderboard(self._source.models, metric, ci), by, overall)

    def worst_segments(
        self,
        columns: Column | Iterable[Column],
        metric: str,
        *,
        depth: int = 2,
        min_n: int = 30,
        top: int = 20,
    ) -> Frame:
        """Search combinations of up to `depth` columns for segments that are worse than the rest.

        Each row is a distinct cause: the worst segment's rows are set aside, and the rest are
        searched again. The list ends at `top` rows, or with the first whose `p_adjusted` is above
        0.05. `n`, `value` and `rest` describe the whole segment, and the p-values the rows that
        were left. `p_adjusted` allows for all the segments tried.

        `metric` is `roc_auc`, or a metric of counts or sums that has a direction. Segments with
        fewer than `min_n` rows in its denominator are skipped. A float column with over 20 distinct
        values is cut at its quintiles, and shows each range's lower edge.

        Examples
        --------
        >>> log = pl.DataFrame({"plan": ["basic", "pro"] * 40, "y": 1, "p": [0, 1, 1, 1] * 20})
        >>> found = log.eval.binary("y", "p").worst_segments(["plan"], "recall")
        >>> found.select("segment", "n", "value", "rest")
        shape: (1, 4)
        ┌────────────┬─────┬───────┬──────┐
        │ segment    ┆ n   ┆ value ┆ rest │
        │ ---        ┆ --- ┆ ---   ┆ ---  │
        │ str        ┆ i64 ┆ f64   ┆ f64  │
        ╞════════════╪═════╪═══════╪══════╡
        │ plan=basic ┆ 40  ┆ 0.5   ┆ 1.0  │
        └────────────┴─────┴───────┴──────┘
        """
        search, keys = Search(self._settings, metric, depth, min_n, top), as_list(columns)
        search.subsets(list(self._source.keys(keys)))  # This refuses too many, before any scan.
        return self._ask(search, keys, False)

    def gaps(self, *metrics: Asked, by: By, min_n: int = 30) -> Frame:
        """For each metric, its lowest and highest segment, and the p-value that all are equal.

        Demographic parity is `selection_rate`; equalised odds is `recall` and `fpr`. Segments
        with fewer than `min_n` rows in the metric's denominator are skipped.

        Examples
        --------
        >>> log = pl.DataFrame({"plan": ["basic", "pro"] * 40, "y": 1, "p": [0, 1, 1, 1] * 20})
        >>> log.eval.binary("y", "p").gaps("recall", by="plan").select("gap", "lowest_segment")
        shape: (1, 2)
        ┌─────┬────────────────┐
        │ gap ┆ lowest_segment │
        │ --- ┆ ---            │
        │ f64 ┆ str            │
        ╞═════╪════════════════╡
        │ 0.5 ┆ plan=basic     │
        └─────┴────────────────┘
        """
        return self._ask(
            Gaps(self._settings, metrics, min_n), None if by is None else as_list(by), False
        )

    def summarize(
        self,
        *,
        by: By = None,
        thresholds: Thresholds = 101,
        score_bins: int = 256,
        metrics: Iterable[str] = (),
    ) -> OwnSummary:
        """Run at once, and reduce the rows to a small summary that can be merged and stored.

        Parameters
        ----------
        by
            The finest segments that the summary will be asked about.
        thresholds
            Where counts are kept for sweeps: a number of even steps from 0 to 1, or a list.
        score_bins
            Bins for each doubling of the score, rounded up to a power of two. Twice as many
            about halve `roc_auc_error`.
        metrics
            Losses with a parameter to keep as well, such as "huber_1" or "pinball_0.9".

        Examples
        --------
        >>> log = pl.DataFrame({"day": [1, 1, 2, 2], "y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> log.eval.binary("y", score="s").summarize(by="day").metrics("recall", "roc_auc")
        shape: (1, 5)
        ┌─────┬───────────┬────────┬─────────┬───────────────┐
        │ n   ┆ n_missing ┆ recall ┆ roc_auc ┆ roc_auc_error │
        │ --- ┆ ---       ┆ ---    ┆ ---     ┆ ---           │
        │ i64 ┆ i64       ┆ f64    ┆ f64     ┆ f64           │
        ╞═════╪═══════════╪════════╪═════════╪═══════════════╡
        │ 4   ┆ 0         ┆ 0.5    ┆ 0.75    ┆ 0.0           │
        └─────┴───────────┴────────┴─────────┴───────────────┘
        """
        schema = self._data.collect_schema()
        by = None if by is None else as_list(by)  # An iterator can be read only once.
        by = without_model(by, self._source.models, schema)
        identities, broken = describe_keys(by, schema)
        contents = Contents.of_models(self._specs, identities, thresholds, score_bins)
        keys, extra = self._source.keys(by), as_list(metrics)
        needs = Needs.union(each.needs(extra) for each in contents)
        staged, read = self._source.prepare(Needs(), keys, [list(keys)], needs)
        snapshot, kind = read(staged), KINDS[self._settings.kind]
        models = [
            Parts(own, replace(reduced, broken=kind.broken_rules(own.settings, reduced) | broken))
            for own, reduced in zip(contents, snapshot.parts[tuple(keys)], strict=True)
        ]
        return cast(OwnSummary, Summary._of(models))


class BinaryTask(Task[Frame, BinarySummary], BinaryVerbs[Frame], CurveVerbs[Frame]):
    """A task with two classes, from `frame.eval.binary`.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "s": [0.9, 0.6]}).eval.binary("y", score="s")
    <binary task: actual='y', score='s'; 2 rows>
    """


class MulticlassTask(Task[Frame, MulticlassSummary], MulticlassVerbs[Frame], CurveVerbs[Frame]):
    """A task with any number of classes, from `frame.eval.multiclass`.

    Examples
    --------
    >>> pl.LazyFrame({"y": ["a", "b"], "p": ["a", "a"]}).eval.multiclass("y", "p")
    <multiclass task: actual='y', predicted='p'; lazy>
    """


class RegressionTask(Task[Frame, RegressionSummary]):
    """A task with a numeric target, from `frame.eval.regression`.

    Examples
    --------
    >>> pl.DataFrame({"y": [1.0, 2.0], "p": [1.5, 2.0]}).eval.regression("y", "p")
    <regression task: actual='y', predicted='p'; 2 rows>
    """


class RetrievalTask(Task[Frame, RetrievalSummary]):
    """A task that ranks the items of each query, from `frame.eval.retrieval`.

    Examples
    --------
    >>> log = pl.DataFrame({"q": 1, "y": [1, 0], "s": [0.9, 0.6]})
    >>> log.eval.retrieval("y", query="q", score="s")
    <retrieval task: actual='y', query='q', score='s'; 2 rows>
    """
