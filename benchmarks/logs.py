"""Generated prediction logs. Every variant has the same columns, so any workload runs on it."""

import numpy as np
import polars as pl

CLASSES = 10


def generate(rows, segments=100, prevalence=0.3, classes=CLASSES, seed=0):
    random = np.random.default_rng(seed)
    y = random.random(rows) < prevalence
    logit = random.normal(size=rows) + y - 0.5
    label = random.integers(0, classes, rows)
    target = random.gamma(4, 5, rows)
    return pl.DataFrame(
        {
            "g": random.integers(0, segments, rows),
            "y": y.astype(np.int8),
            "score": 1 / (1 + np.exp(-logit)),
            "rival": 1 / (1 + np.exp(-logit - random.normal(0, 0.5, rows))),
            "w": random.uniform(0.5, 2, rows),
            "label": label,
            "guess": np.where(random.random(rows) < 0.7, label, random.permutation(label)),
            "target": target,
            "estimate": target * random.lognormal(0, 0.2, rows),
        }
    )


def with_class_scores(log, seed=1):
    """Add a probability for each class, as the columns p0, p1..."""
    scores = np.random.default_rng(seed).random((CLASSES, log.height))
    scores[log["label"].to_numpy(), np.arange(log.height)] += 0.5
    scores /= scores.sum(axis=0)
    return log.with_columns(pl.Series(f"p{index}", score) for index, score in enumerate(scores))


def with_traits(log, count, seed=2):
    """Add columns t0, t1... of five values each."""
    random = np.random.default_rng(seed)
    return log.with_columns(
        pl.Series(f"t{index}", random.integers(0, 5, log.height, np.int8)) for index in range(count)
    )


def _text(rows):
    yes_no = pl.when(pl.col("y") == 1).then(pl.lit("yes")).otherwise(pl.lit("no"))
    names = {name: pl.format("class {}", name) for name in ("label", "guess")}
    return generate(rows).with_columns(y=yes_no, g=pl.format("region {}", "g"), **names)


def _skewed(rows):
    sizes = np.random.default_rng(3).zipf(1.3, rows) % 10_000
    return generate(rows).with_columns(g=sizes)


def _nulls(rows):
    late = pl.Series(np.random.default_rng(4).random(rows) < 0.1)
    return generate(rows).with_columns(pl.when(~late).then(pl.col("y", "label", "target")))


VARIANTS = {
    "plain": generate,
    "one segment": lambda rows: generate(rows).drop("g"),
    "100,000 segments": lambda rows: generate(rows, 100_000),
    "a segment per 10 rows": lambda rows: generate(rows, rows // 10),
    "skewed segments": _skewed,
    "text labels and keys": _text,
    "three keys": lambda rows: generate(rows).with_columns(
        g=pl.format("region {}", pl.col("g") % 5),
        g_plan=pl.col("g") // 5 % 4,
        g_day=(pl.col("g") // 20).cast(pl.Date),
    ),
    "Boolean labels": lambda rows: generate(rows).cast({"y": pl.Boolean}),
    "Float32": lambda rows: generate(rows).cast({"score": pl.Float32}),
    "heavy ties": lambda rows: generate(rows).with_columns(pl.col("score").round(2)),
    "0.1% prevalence": lambda rows: generate(rows, prevalence=0.001),
    "negative scores": lambda rows: generate(rows).with_columns(
        score=(pl.col("score") / (1 - pl.col("score"))).log()
    ),
    "10% null labels": _nulls,
    "1,000 classes": lambda rows: generate(rows, classes=1000),
    "200 columns": lambda rows: with_traits(generate(rows), 191),
}


def keys(log):
    return [name for name in log.collect_schema() if name == "g" or name.startswith("g_")]


def positive(log):
    return "yes" if log.collect_schema()["y"] == pl.String else 1
