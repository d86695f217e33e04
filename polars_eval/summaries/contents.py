"""What a summary was made from, which decides what it keeps and which others it merges with."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inference.intervals import Confidence
from polars_eval.inputs import arguments
from polars_eval.inputs.models import MODEL
from polars_eval.inputs.segments import By, misleading_keys, resolve_keys
from polars_eval.inputs.spec import Settings, Spec
from polars_eval.inputs.thresholds import Grid, Thresholds
from polars_eval.kinds import KINDS
from polars_eval.metrics.metric import Metric
from polars_eval.metrics.probability import PROBABILITY, TEN_BINS
from polars_eval.questions import request
from polars_eval.rows.base import Rule
from polars_eval.state.needs import Needs
from polars_eval.summaries import identity
from polars_eval.summaries.identity import Identity
from polars_eval.summaries.measures import require_no_ranking

LOST_UNLABELLED = "lost unlabelled rows"
"""The broken rule of a version 1 file that had such rows, and of anything merged with it."""
COMPUTED_KEY = "computed key "
"""The start of a broken rule's name, for a key that `pick_threshold` must refuse."""


def describe_keys(by: By, schema: pl.Schema) -> tuple[dict[str, Identity], dict[str, str]]:
    """The identity of each key, and the errors that are put off until `pick_threshold`."""
    misleading = misleading_keys(by, schema)
    keys = {
        name: identity.of_key(name, expr, name in misleading)
        for name, expr in resolve_keys(by, schema).items()
    }
    return keys, {COMPUTED_KEY + name: message for name, message in misleading.items()}


@dataclass(frozen=True)
class Contents:
    """A summary's task, keys and arguments. Two summaries merge only where these agree."""

    settings: Settings
    columns: dict[str, Identity]
    keys: dict[str, Identity]
    thresholds: int | list[float] | None
    score_bins: int | None

    @classmethod
    def of(
        cls, spec: Spec, keys: dict[str, Identity], thresholds: Thresholds, score_bins: int
    ) -> Contents:
        grid = Grid.of(thresholds)
        bins = 1 << (arguments.integer("score_bins", score_bins, 1) - 1).bit_length()
        columns = identity.of_columns(spec)
        if not spec.settings.has_scores:
            return cls(spec.settings, columns, keys, None, None)
        edges = len(grid.edges) if grid.spans_probabilities else list(grid.edges)
        return cls(spec.settings, columns, keys, edges, bins)

    @classmethod
    def of_models(
        cls,
        specs: Sequence[Spec],
        keys: dict[str, Identity],
        thresholds: Thresholds,
        score_bins: int,
    ) -> list[Contents]:
        if specs[0].settings.model is not None and MODEL in keys:
            raise EvalError(
                f"The key {MODEL!r} is also the key that names the task's models. Give by= an "
                'expression with another name, as in pl.col("model").alias("model_key").'
            )
        listed = list(thresholds) if isinstance(thresholds, Iterator) else thresholds
        return [cls.of(spec, keys, listed, score_bins) for spec in specs]

    @property
    def grid(self) -> Grid:
        """The user's thresholds, and the edges of the default calibration bins."""
        own = () if self.thresholds is None else Grid.of(self.thresholds).edges
        return Grid(tuple(sorted({*own, *TEN_BINS.edges})))

    def needs(self, extra: Iterable[str]) -> Needs:
        """What to keep: enough for each metric that can be merged, and for the `extra` ones."""
        settings = self.settings
        confidence = Confidence.of(0.95, settings, clustered=False)
        asked = request.resolve(settings, arguments.as_list(extra), ())
        require_no_ranking(asked)
        names = sorted({part.name for metric in asked for part in metric.named})
        usual: list[Metric[Any]] = []
        for entry in KINDS[settings.kind].metrics:
            usual += (
                [entry] if isinstance(entry, Metric) else map(entry.member, entry.stored(settings))
            )
        names += [metric.name for metric in usual if request.can_answer(settings, metric)]
        metrics = request.resolve(settings, names, ())
        metrics = [metric for metric in metrics if not metric.needs.ranking]
        needs = request.needs_of(metrics) | confidence.needs(metrics)
        if settings.score_classes is not None:
            needs |= (request.needs_of(PROBABILITY) | confidence.needs(PROBABILITY)).per_class()
        has_value = "value" in settings.names
        needs |= Needs(value=has_value, value_spread=has_value)
        if self.score_bins is not None:
            bits = self.score_bins.bit_length() - 1
            needs |= Needs(grid=self.grid, grid_scores=True, bin_bits=bits)
        return needs | Needs(rules=tuple(Rule), unscored=True, id_sample=True)

    def merged(self, other: Contents, *, same_task: bool = False) -> Contents:
        """The contents of the two summaries together, or an error that says how they differ."""
        own, theirs = self._plain_values(), other._plain_values()
        if differences := [
            f"{name}: {own.get(name)!r} against {theirs.get(name)!r}"
            for name in own | theirs
            if own.get(name) != theirs.get(name)
        ]:
            raise EvalError(
                f"These summaries differ in their settings ({'; '.join(differences[:3])}), so they "
                "cannot be merged. Summarize both with the same task and arguments."
            )
        if self.keys.keys() != other.keys.keys():
            raise EvalError(
                f"These summaries have different keys ({list(self.keys)} against "
                f"{list(other.keys)}), so they cannot be merged. Summarize both with the same by=, "
                "or read their files with pe.read_summary(..., by=) and the keys that they share."
            )
        columns = {
            role: _agreed(f"{role} column", column, other.columns[role], same_task)
            for role, column in self.columns.items()
        }
        keys = {
            name: _agreed(f"key {name!r}", key, other.keys[name], same_task)
            for name, key in self.keys.items()
        }
        return replace(self, columns=columns, keys=keys)

    def _plain_values(self) -> dict[str, object]:
        """All that must be equal. The columns' printed names are left out."""
        settings = {name: value for name, value in vars(self.settings).items() if name != "names"}
        arguments = {"thresholds": self.thresholds, "score_bins": self.score_bins}
        return settings | {"columns": sorted(self.columns)} | arguments


def _agreed(what: str, own: Identity, theirs: Identity, same_task: bool) -> Identity:
    if own.matches(theirs, same_task=same_task):
        return own.merged(theirs)
    if opaque := [each.printed for each in (own, theirs) if each.basis == "opaque"]:
        raise EvalError(
            f"The {what}, {opaque[0]}, calls a Python function or a plugin, so there is no telling "
            "whether these summaries computed it the same way. If they did, vouch for it with "
            'the same .alias("name") in both.'
        )
    shown = [repr(each.value if each.basis == "alias" else each.printed) for each in (own, theirs)]
    detail = "both print as " + shown[0] if shown[0] == shown[1] else " against ".join(shown)
    raise EvalError(
        f"These summaries differ in their {what} ({detail}), so they cannot be merged. Summarize "
        "both with the same task and by=. If two expressions do mean the same, vouch for them "
        'with the same .alias("name") in both.'
    )
