"""Seeded prediction logs, and one way to ask a question through frames or expressions."""

from datetime import date
from functools import partial

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import polars_eval as pe
from polars_eval.kinds import KINDS as ALL_KINDS
from polars_eval.tasks.expressions import TaskExpr
from polars_eval.tasks.frames import Task

EVERY_KIND = list(ALL_KINDS)
KINDS = [name for name, kind in ALL_KINDS.items() if kind.unit.collapse is None]
"""The kinds whose unit is a row, so that a test may split, repeat or count a log's rows."""


def arguments_of(kind):
    """The arguments that name the task of this kind's generated logs."""
    return ALL_KINDS[kind].example(np.random.default_rng(0), 1).arguments


CLASSES = arguments_of("multiclass")["classes"]
OF_VALUES = ["tp_value", "fp_value", "fn_value", "tn_value", "value_recall"]
OF_QUANTILES = [
    "quantile_loss",
    "coverage_0.8",
    "width_0.8",
    "interval_score_0.8",
    "below_0.9",
    "crossing_rate",
]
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
    """The catalogue, less the metrics of quantiles and of values, which the examples lack."""
    names = (entry.example.name for entry in ALL_KINDS[kind].catalogue.values())
    return [name for name in names if name not in OF_QUANTILES + OF_VALUES]


def make_log(kind, seed=0, rows=240, segments=3):
    """The kind's own example, with a segment `g`, float weights `w` and whole ones `k`.

    Some weights are zero.
    """
    rng = np.random.default_rng(seed)
    model = ALL_KINDS[kind].example(rng, rows).rows.to_dict()
    whole = rng.integers(4, size=rows)
    weights = {"w": rng.exponential(2, rows) * (whole > 0), "k": whole}
    log = pl.DataFrame({"g": rng.integers(segments, size=rows), **model, **weights})
    return one_for_each_unit(kind, log, "g", "w", "k")


def id_column(kind):
    """The column of a generated log that names its units, or None if each row is one."""
    return arguments_of(kind).get(ALL_KINDS[kind].unit.name)


def one_for_each_unit(kind, log, *names):
    """The log with one value of these columns in all the rows of a unit, such as a query."""
    unit = id_column(kind)
    return log if unit is None else log.with_columns(pl.col(names).first().over(unit))


def dated_log(kind, seed=0, rows=400, days=9):
    """A log with a `day` in January 2024 and a text `region`, which is sometimes null."""
    rng = np.random.default_rng([seed, 1])
    log = make_log(kind, seed, rows).with_columns(
        day=pl.Series([date(2024, 1, 1 + day) for day in rng.integers(days, size=rows)]),
        region=pl.Series(["north", "south east", None]).gather(rng.integers(3, size=rows)),
    )
    return one_for_each_unit(kind, log, "day", "region")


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
    return getattr(namespace, kind)("y", **arguments_of(kind) | arguments)


def binary_task(log, **arguments):
    """A task in the form that `summarize_files` takes, and that another process can import."""
    return task_of(log.eval, "binary", **arguments)


def retrieval_task(log, **arguments):
    return task_of(log.eval, "retrieval", **arguments)


def task_on(kind, log, model, **arguments):
    """The task of the one column `model`: a score, the scores of classes 0 to 2, or a number."""
    roles = {
        "binary": {"score": model},
        "multiclass": {"scores": model, "classes": [0, 1, 2]},
        "regression": {"predicted": model},
    }
    return getattr(log.eval, kind)("y", **roles[kind], **arguments)


def expression_of(kind, **arguments):
    return getattr(pl.col("y").eval, kind)(**arguments_of(kind) | arguments)


def watched(log):
    """A lazy `log`, and the columns of each read of it."""
    reads = []

    def read(columns, predicate, *_):
        reads.append(sorted(columns or log.columns))
        rows = log if predicate is None else log.filter(predicate)
        yield rows.select(columns or log.columns)

    return register_io_source(read, schema=log.schema), reads


SPARK = pl.Struct(
    {"type": pl.Int8, "size": pl.Int32, "indices": pl.List(pl.Int32), "values": pl.List(pl.Float64)}
)


def spark_vector(scores, sparse):
    if scores is None or not sparse:
        return scores and {"type": 1, "values": scores}
    stored = {index: score for index, score in enumerate(scores) if score}
    return {"type": 0, "size": len(scores), "indices": [*stored], "values": [*stored.values()]}


def assert_same(found, expected, **options):
    assert_frame_equal(found, expected, **{"rel_tol": 1e-9, "abs_tol": 1e-12} | options)


ENGINES = ["in-memory", "streaming", "eager"]


class Route:
    """Like `frame.eval`, but every answer is a DataFrame in the shape of the frame verb's.

    An expression's `engine` is one that a LazyFrame takes, or "eager" for a DataFrame's own query.
    """

    def __init__(self, way, frame, engine="auto"):
        self.way, self.frame, self.engine = way, pl.DataFrame(frame), engine

    def __getattr__(self, kind):
        return lambda *columns, **arguments: _Task(partial(self._ask, kind, columns, arguments))

    def _ask(self, kind, columns, arguments, verb, *asked, by=None, **options):
        if self.way == "expression":
            task = _named(None, kind, columns, arguments)
            return self._aggregate(task, verb, asked, by, options)
        data = self.frame if self.way == "eager" else self.frame.lazy()
        task = _named(data, kind, columns, arguments)
        result = getattr(task, verb)(*asked, by=by, **options)
        assert type(result) is type(data)
        return result if self.way == "eager" else run(lambda _: result, self.frame, self.engine)

    def _aggregate(self, task, verb, asked, by, options):
        wanted = [getattr(task, verb)(*asked, **options)]
        if verb == "metrics":
            wanted.insert(0, task.metrics(*ALL_KINDS[task._settings.kind].unit.counts))
        if by is None:
            result = run(lambda rows: rows.select(wanted), self.frame, self.engine)
        else:
            result = run(lambda rows: rows.group_by(by).agg(wanted), self.frame, self.engine)
            result = result.sort(self.frame.select(by).columns, nulls_last=True)
        if verb == "metrics":
            return result
        if result.schema[verb] == pl.List:
            result = result.explode(verb, empty_as_null=False)
        return result.unnest(verb)


def run(query, frame, engine):
    """The result of `query(frame)`, which must have the schema that a lazy query declares."""
    lazy = query(frame.lazy())
    declared = lazy.collect_schema()
    result = query(frame) if engine == "eager" else lazy.collect(engine=engine)
    assert result.schema == declared
    return result


def _named(data, kind, columns, arguments):
    """The task on `data` or, for None, as an expression. A toy kind has no `.eval` method."""
    if not hasattr(pe.Eval, kind):
        spec = ALL_KINDS[kind].roles(*columns, **arguments)
        return TaskExpr(spec) if data is None else Task(data, spec)
    if data is None:
        return getattr(pe.EvalExpr(columns[0]), kind)(*columns[1:], **arguments)
    return getattr(data.eval, kind)(*columns, **arguments)


class _Task:
    def __init__(self, ask):
        self.ask = ask

    def __getattr__(self, verb):
        return partial(self.ask, verb)
