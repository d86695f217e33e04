"""Seeded prediction logs, and one way to ask a question through frames or expressions."""

from functools import partial

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import polars_eval as pe
from polars_eval.kinds import KINDS as ALL_KINDS

KINDS = list(ALL_KINDS)
CLASSES = ["low", "mid", "high", "top"]  # not in alphabetical order
ARGUMENTS = {
    "binary": {"score": "s"},
    "multiclass": {"predicted": "p", "scores": CLASSES, "classes": CLASSES},
    "regression": {"predicted": "p"},
}
TABLES = [
    ("binary", "confusion_matrix", {}),
    ("binary", "threshold_sweep", {}),
    ("binary", "threshold_sweep", {"thresholds": 11}),
    ("binary", "roc_curve", {}),
    ("binary", "pr_curve", {}),
    ("binary", "calibration", {}),
    ("binary", "calibration", {"bins": 4, "strategy": "quantile"}),
    ("binary", "lift", {"bins": 4}),
    ("multiclass", "confusion_matrix", {"normalize": "actual"}),
    ("multiclass", "confusion_matrix", {"zeros": False}),
    ("multiclass", "one_vs_all", {}),
    ("multiclass", "threshold_sweep", {"thresholds": [0.2, 0.5]}),
    ("multiclass", "roc_curve", {}),
    ("multiclass", "pr_curve", {}),
    ("multiclass", "calibration", {}),
    ("multiclass", "lift", {"bins": 3}),
]


def metric_names(kind):
    return [entry.example.name for entry in ALL_KINDS[kind].catalogue.values()]


def make_log(kind, seed=0, rows=240, segments=3):
    """Segment `g`, actual `y`, the model's columns, float weights `w` and whole ones `k`.

    Scores are coarse, so that they tie and fall on bin edges. Some weights are zero.
    """
    rng = np.random.default_rng(seed)
    if kind == "binary":
        y = rng.random(rows) < 0.4
        model = {"y": y.astype(int), "s": rng.normal(0.4 + 0.2 * y, 0.25).clip(0, 1).round(2)}
    elif kind == "multiclass":
        y = rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])
        votes = rng.multinomial(20, rng.dirichlet(np.ones(4), rows) * 0.8 + 0.2 * np.eye(4)[y])
        p = np.where(rng.random(rows) < 0.6, y, rng.integers(4, size=rows))
        model = {"y": np.take(CLASSES, y), "p": np.take(CLASSES, p)}
        model |= dict(zip(CLASSES, votes.T / 20, strict=True))
    else:
        y = rng.gamma(3, 2, rows) + 0.1
        model = {"y": y, "p": y * rng.lognormal(0.05, 0.3, rows)}
    whole = rng.integers(4, size=rows)
    weights = {"w": rng.exponential(2, rows) * (whole > 0), "k": whole}
    return pl.DataFrame({"g": rng.integers(segments, size=rows), **model, **weights})


def with_holes(log, seed=0):
    """Nulls and NaNs in every column but the weights, and a segment with no complete row."""
    rng = np.random.default_rng(seed)

    def punched(name, dtype):
        draw = pl.lit(pl.Series(rng.random(log.height)))
        holes = pl.when(draw < 0.03).then(None)
        if dtype.is_float():
            holes = holes.when(draw < 0.06).then(float("nan"))
        return holes.otherwise(name).alias(name)

    holed = log.with_columns(punched(*column) for column in log.drop("w", "k").schema.items())
    late = log.head(2).with_columns(g=pl.lit(-1, pl.Int64), y=pl.lit(None, log["y"].dtype))
    return pl.concat([holed, late])


def task_of(namespace, kind, **arguments):
    """The usual task of a generated log, from `frame.eval` or a `Route`."""
    return getattr(namespace, kind)("y", **ARGUMENTS[kind] | arguments)


def expression_of(kind, **arguments):
    return getattr(pl.col("y").eval, kind)(**ARGUMENTS[kind] | arguments)


def assert_same(found, expected, **options):
    assert_frame_equal(found, expected, **{"rel_tol": 1e-9, "abs_tol": 1e-12} | options)


class Route:
    """Like `frame.eval`, but every answer is a DataFrame in the shape of the frame verb's."""

    def __init__(self, way, frame, engine="auto"):
        self.way, self.frame, self.engine = way, pl.DataFrame(frame), engine

    def __getattr__(self, kind):
        return lambda *columns, **arguments: _Task(partial(self._ask, kind, columns, arguments))

    def _ask(self, kind, columns, arguments, verb, *asked, by=None, **options):
        if self.way == "expression":
            task = getattr(pe.EvalExpr(columns[0]), kind)(*columns[1:], **arguments)
            return self._aggregate(task, verb, asked, by, options)
        data = self.frame if self.way == "eager" else self.frame.lazy()
        task = getattr(data.eval, kind)(*columns, **arguments)
        result = getattr(task, verb)(*asked, by=by, **options)
        assert type(result) is type(data)
        return result if self.way == "eager" else self._collect(result)

    def _aggregate(self, task, verb, asked, by, options):
        wanted = [getattr(task, verb)(*asked, **options)]
        if verb == "metrics":
            wanted.insert(0, task.metrics("n", "n_missing"))
        if by is None:
            result = self._collect(self.frame.lazy().select(wanted))
        else:
            result = self._collect(self.frame.lazy().group_by(by).agg(wanted))
            result = result.sort(self.frame.select(by).columns, nulls_last=True)
        if verb == "metrics":
            return result
        if result.schema[verb] == pl.List:
            result = result.explode(verb, empty_as_null=False)
        return result.unnest(verb)

    def _collect(self, query):
        declared, result = query.collect_schema(), query.collect(engine=self.engine)
        assert result.schema == declared
        return result


class _Task:
    def __init__(self, ask):
        self.ask = ask

    def __getattr__(self, verb):
        return partial(self.ask, verb)
