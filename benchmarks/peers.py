"""The same answers from other tools.

Each function takes a LazyFrame. It gives a LazyFrame, which is timed on both Polars engines, or a
DataFrame; None where the tool does not offer that shape of answer.
"""

import logs
import numpy as np
import polarbearings as pb
import polars as pl
import polars_ds as pds
import rapidstats
import scors
from sklearn import metrics as sk

POLARBEARINGS = {
    "accuracy": pb.accuracy,
    "precision": pb.precision,
    "recall": pb.recall,
    "specificity": pb.specificity,
    "f1": pb.f1_score,
    "balanced_accuracy": pb.balanced_accuracy,
    "mcc": pb.matthews_corrcoef,
    "roc_auc": pb.roc_auc,
    "average_precision": pb.average_precision,
    "log_loss": pb.log_loss,
    "brier": pb.brier_score,
    "ece": pb.expected_calibration_error,
    "mse": pb.mse,
    "rmse": pb.rmse,
    "mae": pb.mae,
    "r2": pb.r2_score,
    "mape": pb.mape,
    "huber_1": pb.huber_loss,
    "max_error": pb.max_error,
    "median_ae": pb.median_absolute_error,
    "explained_variance": pb.explained_variance_score,
}


def per_segment(log, needed, exprs):
    keys = logs.keys(log)
    log = log.select(*keys, *needed).drop_nulls(needed)
    return log.group_by(keys).agg(exprs).sort(keys) if keys else log.select(exprs)


def in_a_loop(log, needed, measure):
    keys = logs.keys(log)
    rows = log.select(*keys, *needed).drop_nulls(needed).collect()
    parts = rows.partition_by(keys) if keys else [rows]
    results = [
        {key: part[0, key] for key in keys} | measure(*(part[name].to_numpy() for name in needed))
        for part in parts
    ]
    return pl.DataFrame(results).sort(keys) if keys else pl.DataFrame(results)


def is_positive(log):
    return pl.col("y") == logs.positive(log)


def polarbearings_binary(*names, weight=None):
    def run(log):
        options = {"pos_label": logs.positive(log), "weight": weight}
        exprs = [POLARBEARINGS[name]("y", "score", **options).alias(name) for name in names]
        return per_segment(log, ["y", "score", *([weight] if weight else [])], exprs)

    return run


def polarbearings_regression(*names):
    exprs = [POLARBEARINGS[name]("target", "estimate").alias(name) for name in names]
    return lambda log: per_segment(log, ["target", "estimate"], exprs)


def polarbearings_table(function, **options):
    def run(log):
        by = logs.keys(log) or None
        return function(log, "y", "score", by=by, pos_label=logs.positive(log), **options)

    return run


def polarbearings_grid(log):
    """Its exact curve, read at the grid: far faster than its own aggregate for each threshold."""
    keys = logs.keys(log)
    curve = polarbearings_table(pb.confusion_curve)(log).sort("threshold")
    grid = pl.LazyFrame({"threshold": np.arange(101) / 100})
    if keys:
        grid = grid.join(curve.select(keys).unique(), how="cross").sort("threshold")
    options = {"by": keys or None, "strategy": "forward", "check_sortedness": False}
    return grid.join_asof(curve, on="threshold", **options).sort(*keys, "threshold")


def polars_ds_bundle(log):
    bundle = pds.query_binary_metrics(is_positive(log), "score").alias("all")
    found = per_segment(log, ["y", "score"], bundle).unnest("all")
    return found.rename({"f": "f1", "avg_precision": "average_precision"}, strict=False)


def polars_ds_confusion(log):
    if logs.keys(log):
        return None  # it fails inside a group_by
    matrix = pds.query_confusion_matrix(is_positive(log), "score", all_metrics=True).alias("all")
    found = per_segment(log, ["y", "score"], matrix).unnest("all")
    return found.rename({"acc": "accuracy", "tpr": "recall", "tnr": "specificity"})


def polars_ds_auc(log):
    if not _few_segments(log):
        return None
    return per_segment(
        log, ["y", "score"], pds.query_roc_auc(is_positive(log), "score").alias("roc_auc")
    )


def polars_ds_regression(log):
    pair = "target", "estimate"
    exprs = [
        pds.query_l2(*pair).alias("mse"),
        pds.query_l1(*pair).alias("mae"),
        pds.query_r2(*pair).alias("r2"),
    ]
    return per_segment(log, list(pair), exprs).with_columns(rmse=pl.col("mse").sqrt())


def _few_segments(log):
    """A call for each of very many segments is never the fastest peer, and takes minutes."""
    keys = logs.keys(log)
    return not keys or log.select(keys).head(5000).unique().collect().height <= 500


def scors_auc(weight=None):
    def measure(y, score, w=None):
        return {"roc_auc": scors.roc_auc(y, score, weights=w)}

    def run(log):
        needed = ["y", "score", *([weight] if weight else [])]
        if _few_segments(log):
            return in_a_loop(log.with_columns(is_positive(log)), needed, measure)

    return run


def rapidstats_auc(log):
    if not logs.keys(log):
        rows = log.select(is_positive(log), "score").drop_nulls().collect()
        return pl.DataFrame({"roc_auc": rapidstats.metrics.roc_auc(*rows)})


def rapidstats_bootstrap(log):
    rows = log.select(is_positive(log), "score").collect()
    runs = rapidstats.Bootstrap(iterations=1000, seed=0, sampling_method="poisson", chunksize=100)
    return pl.DataFrame(
        [runs.roc_auc(*rows)], ["roc_auc_low", "roc_auc", "roc_auc_high"], orient="row"
    )


def scikit_learn_macro(log):
    def measure(label, guess):
        values = sk.precision_recall_fscore_support(label, guess, average="macro", zero_division=0)
        return dict(zip(["precision_macro", "recall_macro", "f1_macro"], values, strict=False))

    if _few_segments(log):
        return in_a_loop(log, ["label", "guess"], measure)


def scikit_learn_matrix(log):
    def measure(label, guess):
        return {
            "count": sk.confusion_matrix(label, guess, labels=range(logs.CLASSES)).ravel().tolist()
        }

    return in_a_loop(log, ["label", "guess"], measure).explode("count")


SCORE_COLUMNS = [f"p{index}" for index in range(logs.CLASSES)]


def polars_ds_multiclass_auc(log):
    auc = pds.query_multi_roc_auc("label", "scores", logs.CLASSES, "macro").alias("roc_auc_macro")
    return per_segment(
        log.with_columns(scores=pl.concat_list(SCORE_COLUMNS)), ["label", "scores"], auc
    )


def scikit_learn_log_loss(log):
    def measure(label, *scores):
        return {"log_loss": sk.log_loss(label, np.column_stack(scores), labels=range(logs.CLASSES))}

    return in_a_loop(log, ["label", *SCORE_COLUMNS], measure)
