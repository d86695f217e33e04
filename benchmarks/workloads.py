"""Each verb and family of metric, with the peers that offer the same answer."""

from collections.abc import Callable
from dataclasses import dataclass, field

import logs
import peers
import polarbearings as pb
import polars as pl

import polars_eval as pe

SIX = "accuracy", "precision", "recall", "specificity", "f1", "balanced_accuracy"
FIVE = "precision", "recall", "f1", "average_precision", "roc_auc"
NINE = *SIX, "roc_auc", "average_precision", "log_loss"
MACRO = "precision_macro", "recall_macro", "f1_macro"
ERRORS = "mse", "rmse", "mae", "r2"

TASKS = {
    "binary": ("binary", "y", {"score": "score"}),
    "weighted": ("binary", "y", {"score": "score", "weight": "w"}),
    "labels": ("multiclass", "label", {"predicted": "guess"}),
    "scores": ("multiclass", "label", {"scores": dict(enumerate(peers.SCORE_COLUMNS))}),
    "array": ("multiclass", "label", {"scores": "array", "classes": range(logs.CLASSES)}),
    "regression": ("regression", "target", {"predicted": "estimate"}),
}


@dataclass
class Workload:
    task: str
    verb: str
    args: tuple = ()
    options: dict = field(default_factory=dict)
    peers: dict[str, Callable] = field(default_factory=dict)
    tolerance: float = 1e-6

    def prepare(self, log):
        """The log with the columns that this workload reads."""
        if self.task in ("scores", "array"):
            log = logs.with_class_scores(log)
        if self.task == "array":
            log = log.with_columns(array=pl.concat_arr(peers.SCORE_COLUMNS))
        if self.verb == "worst_segments":
            return logs.with_traits(log, 6)
        unused = {"y", "score", "rival", "w", "label", "guess", "target", "estimate"}
        _, actual, roles = TASKS[self.task]
        return log.drop(unused - {actual, *map(str, [*roles.values(), *self.args])})

    def _named(self, log):
        kind, actual, roles = TASKS[self.task]
        return kind, actual, roles | ({"positive": logs.positive(log)} if kind == "binary" else {})

    def on_frame(self, log):
        kind, actual, roles = self._named(log)
        task = getattr(pe.Eval(log), kind)(actual, **roles)
        by = {} if self.verb == "worst_segments" else {"by": logs.keys(log)}
        result = getattr(task, self.verb)(*self.args, **self.options, **by)
        return result.collect() if isinstance(result, pl.LazyFrame) else result

    def expression(self, log):
        """None where the verb has no expression."""
        kind, actual, roles = self._named(log)
        verb = getattr(getattr(pe.EvalExpr(actual), kind)(**roles), self.verb, None)
        return (
            None if verb is None or "overall" in self.options else verb(*self.args, **self.options)
        )

    def in_query(self, log):
        keys, expr = logs.keys(log), self.expression(log)
        result = log.group_by(keys).agg(expr).sort(keys) if keys else log.select(expr)
        return result.collect() if isinstance(result, pl.LazyFrame) else result

    def bare_scan(self, log):
        """The least that any tool must do: read these columns, and group them."""
        _, actual, roles = TASKS[self.task]
        columns = peers.SCORE_COLUMNS if self.task in ("scores", "array") else roles.values()
        return peers.per_segment(log, [actual, *columns], pl.all().max())


def _binary(*names, **others):
    rivals = {"polarbearings": peers.polarbearings_binary(*names)} | others
    return Workload("binary", "metrics", names, peers=rivals)


def _regression(*names, **others):
    rivals = {"polarbearings": peers.polarbearings_regression(*names)} | others
    return Workload("regression", "metrics", names, peers=rivals)


def _table(verb, function, options=None, **theirs):
    rivals = {"polarbearings": peers.polarbearings_table(function, **theirs)}
    return Workload("binary", verb, options=options or {}, peers=rivals)


WORKLOADS = {
    "six threshold metrics": _binary(*SIX, **{"polars-ds": peers.polars_ds_confusion}),
    "AUC": _binary(
        "roc_auc",
        scors=peers.scors_auc(),
        rapidstats=peers.rapidstats_auc,
        **{"polars-ds": peers.polars_ds_auc},
    ),
    "weighted AUC": Workload(
        "weighted",
        "metrics",
        ("roc_auc",),
        peers={
            "polarbearings": peers.polarbearings_binary("roc_auc", weight="w"),
            "scors": peers.scors_auc("w"),
        },
    ),
    "five-metric bundle": Workload(
        "binary", "metrics", FIVE, peers={"polars-ds": peers.polars_ds_bundle}
    ),
    "nine-metric report": _binary(*NINE),
    "log loss and Brier": _binary("log_loss", "brier"),
    "ECE": _binary("ece"),
    "KS and partial AUC": Workload("binary", "metrics", ("ks", "partial_auc_0.1")),
    "default metrics": Workload("binary", "metrics"),
    "default metrics, overall": Workload("binary", "metrics", options={"overall": True}),
    "default metrics, ci": Workload("binary", "metrics", options={"ci": 0.95}),
    "bootstrap AUC": Workload(
        "binary",
        "metrics",
        ("roc_auc",),
        {"ci": pe.Bootstrap(resamples=1000)},
        {"rapidstats": peers.rapidstats_bootstrap},
        tolerance=2e-3,
    ),
    "binary confusion matrix": Workload(
        "binary",
        "confusion_matrix",
        peers={
            "polarbearings": lambda log: peers.per_segment(
                log, ["y", "score"], pb.confusion_matrix("y", "score").alias("all")
            ).unnest("all")
        },
    ),
    "101-threshold sweep": Workload(
        "binary",
        "threshold_sweep",
        options={"thresholds": 101},
        peers={"polarbearings": peers.polarbearings_grid},
    ),
    "sweep of every score": _table("threshold_sweep", pb.confusion_curve, endpoints=False),
    "ROC curve": _table("roc_curve", pb.roc_curve),
    "PR curve": _table("pr_curve", pb.pr_curve, endpoints=False),
    "calibration": _table("calibration", pb.calibration_curve, n_bins=10),
    "lift": Workload("binary", "lift"),
    "pick_threshold": Workload("binary", "pick_threshold"),
    "compare": Workload("binary", "compare", ("rival", "roc_auc", "accuracy", "log_loss")),
    "worst_segments": Workload("binary", "worst_segments", ([f"t{i}" for i in range(6)], "recall")),
    "gaps": Workload("binary", "gaps", ("recall", "fpr")),
    "check": Workload("binary", "check", (pl.col("recall") >= 0,), {"min_n": 1}),
    "summarize": Workload("binary", "summarize"),
    "macro precision, recall, F1": Workload(
        "labels", "metrics", MACRO, peers={"scikit-learn": peers.scikit_learn_macro}
    ),
    "multiclass default metrics": Workload("labels", "metrics"),
    "multiclass default metrics, ci": Workload("labels", "metrics", options={"ci": 0.95}),
    "multiclass confusion matrix": Workload(
        "labels", "confusion_matrix", peers={"scikit-learn": peers.scikit_learn_matrix}
    ),
    "one_vs_all": Workload("labels", "one_vs_all"),
    "multiclass AUC": Workload(
        "scores", "metrics", ("roc_auc_macro",), peers={"polars-ds": peers.polars_ds_multiclass_auc}
    ),
    "multiclass log loss": Workload(
        "scores", "metrics", ("log_loss",), peers={"scikit-learn": peers.scikit_learn_log_loss}
    ),
    "multiclass log loss, Array scores": Workload(
        "array", "metrics", ("log_loss",), peers={"scikit-learn": peers.scikit_learn_log_loss}
    ),
    "MSE, RMSE, MAE, R²": _regression(*ERRORS, **{"polars-ds": peers.polars_ds_regression}),
    "MAPE, Huber, max error": _regression("mape", "huber_1", "max_error"),
    "median absolute error": _regression("median_ae"),
    "regression default metrics": Workload("regression", "metrics"),
    "regression default metrics, ci": Workload("regression", "metrics", options={"ci": 0.95}),
}
