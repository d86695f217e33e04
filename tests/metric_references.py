"""Every metric by scikit-learn, SciPy or plain arithmetic, for one segment. NaN is undefined."""

from itertools import permutations

import numpy as np
from prediction_logs import CLASSES
from scipy.special import huber
from sklearn import metrics as sk


def div(top, bottom):
    return top / bottom if bottom else np.nan


def confusion(y, flagged, w):
    return [w[(y == a) & (flagged == b)].sum() for a, b in ((1, 1), (0, 1), (1, 0), (0, 0))]


def rates(tp, fp, fn, tn):
    n = tp + fp + fn + tn
    tpr, tnr, ppv = div(tp, tp + fn), div(tn, tn + fp), div(tp, tp + fp)
    chance = div((tp + fp) * (tp + fn) + (tn + fp) * (tn + fn), n * n)
    return {
        "prevalence": div(tp + fn, n),
        "accuracy": div(tp + tn, n),
        "error_rate": div(fp + fn, n),
        **dict.fromkeys(["precision", "ppv"], ppv),
        **dict.fromkeys(["recall", "sensitivity", "tpr"], tpr),
        **dict.fromkeys(["specificity", "tnr"], tnr),
        "fpr": 1 - tnr,
        "fnr": 1 - tpr,
        "npv": div(tn, tn + fn),
        "fdr": 1 - ppv,
        "selection_rate": div(tp + fp, n),
        "jaccard": div(tp, tp + fp + fn),
        "f1": div(2 * tp, 2 * tp + fp + fn),
        "fbeta_2": div(5 * tp, 5 * tp + 4 * fn + fp),
        "balanced_accuracy": (tpr + tnr) / 2,
        "youden_j": tpr + tnr - 1,
        "mcc": div(tp * tn - fp * fn, ((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)) ** 0.5),
        "kappa": div(div(tp + tn, n) - chance, 1 - chance),
        "lr_positive": div(tpr, 1 - tnr),
        "lr_negative": div(1 - tpr, tnr),
    }


def pair_auc(y, s, w):
    """AUC from its definition: every positive against every negative."""
    positive, negative = s[y == 1, None], s[None, y == 0]
    pairs = np.outer(w[y == 1], w[y == 0])
    return div((pairs * ((positive > negative) + (positive == negative) / 2)).sum(), pairs.sum())


def ranking(y, s, w):
    """From the counts at each distinct score, with no sort of the rows."""
    flagged = s[None, :] >= np.unique(s[w > 0])[::-1, None]
    tp, fp = (np.append(0, flagged @ (w * (y == label))) for label in (1, 0))
    auc = pair_auc(y, s, w)
    found = {"roc_auc": auc, "gini": 2 * auc - 1, "ks": np.nan, "partial_auc_0.1": np.nan}
    found["average_precision"] = div((np.diff(tp) * tp[1:] / (tp + fp)[1:]).sum(), tp[-1])
    if tp[-1] and fp[-1]:
        tpr, fpr = tp / tp[-1], fp / fp[-1]
        stop = np.searchsorted(fpr, 0.1, "right")
        last = np.interp(0.1, fpr[stop - 1 : stop + 1], tpr[stop - 1 : stop + 1])
        area = np.trapezoid([*tpr[:stop], last], [*fpr[:stop], 0.1])
        found |= {"ks": abs(tpr - fpr).max(), "partial_auc_0.1": (1 + (area - 0.005) / 0.095) / 2}
    return found


def top(y, s, w, k):
    """Each row counts by the part of its tie that fits in the budget."""
    size = k * w.sum() if k < 1 else min(k, w.sum())
    above, tied = (s > s[:, None]) @ w, (s == s[:, None]) @ w
    found = (w * y) @ ((size - above) / np.where(tied > 0, tied, 1)).clip(0, 1)
    return {
        f"precision_top_{k}": div(found, size),
        f"recall_top_{k}": div(found, w @ y),
        f"lift_top_{k}": div(div(found, size), div(w @ y, w.sum())),
    }


def at_condition(y, s, w, fpr=0.1, precision=0.8, recall=0.8):
    """The best of all the thresholds, tried one by one."""
    tried = [rates(*confusion(y, flagged, w)) for flagged in [s < s, *(s >= t for t in set(s))]]

    def best(goal, meets):
        return max((r[goal] for r in tried if meets(r) and r[goal] == r[goal]), default=np.nan)

    return {
        f"recall_at_fpr_{fpr}": best("recall", lambda r: r["fpr"] <= fpr + 1e-12),
        f"recall_at_precision_{precision}": best("recall", lambda r: r["ppv"] >= precision - 1e-12),
        f"precision_at_recall_{recall}": best("precision", lambda r: r["tpr"] >= recall - 1e-12),
    }


def probability(y, s, w):
    bins = sum(s >= edge / 10 for edge in range(1, 10))
    given = np.where(y == 1, s, 1 - s).clip(np.finfo(float).eps, 1 - np.finfo(float).eps)
    return {
        "log_loss": div(-w @ np.log(given), w.sum()),
        "brier": div(w @ (s - y) ** 2, w.sum()),
        "observed_expected": div(w @ y, w @ s),
        "mean_score": div(w @ s, w.sum()),
        "ece": div(abs(np.bincount(bins, w * (s - y))).sum(), w.sum()),
    }


def against_rest(y, flagged, s, w):
    counts = confusion(y, flagged, w)
    named = dict(zip(["tp", "fp", "fn", "tn"], counts, strict=True))
    budgets = top(y, s, w, 0.1) | at_condition(y, s, w)
    return named | rates(*counts) | ranking(y, s, w) | budgets | probability(y, s, w)


def binary(log, w):
    y, s = log["y"].to_numpy(), log["s"].to_numpy()
    return against_rest(y, s >= 0.5, s, w)


def _class_arrays(log):
    y, p = (np.array([CLASSES.index(label) for label in log[name]], int) for name in "yp")
    return y, p, log.select(CLASSES).to_numpy()


def multiclass(log, w, zero_division=0):
    y, p, s = _class_arrays(log)
    present = np.unique(np.append(y[w > 0], p[w > 0]))
    support = np.array([w[y == c].sum() for c in present])
    counts = [confusion(y == c, p == c, w) for c in present]
    pooled = (y == present[:, None]).ravel(), s.T[present].ravel(), np.tile(w, len(present))
    families = [
        ([rates(*own) for own in counts], rates(*np.sum(counts, axis=0)), zero_division),
        ([ranking(y == c, s[:, c], w) for c in present], ranking(*pooled), "skip"),
    ]
    found = {}
    for classes, micro, undefined in families:
        for name in micro:
            values = np.array([own[name] for own in classes])
            kept = ~np.isnan(values) | (undefined != "skip")
            values = np.nan_to_num(values)
            found[f"{name}_macro"] = div(values[kept].sum(), kept.sum())
            found[f"{name}_weighted"] = div(values[kept] @ support[kept], support[kept].sum())
            found[f"{name}_micro"] = micro[name]

    matrix = np.zeros((4, 4))
    np.add.at(matrix, (y, p), w)
    actual, predicted, total = matrix.sum(axis=1), matrix.sum(axis=0), w.sum()
    chance, apart = np.outer(actual, predicted) / total, abs(np.subtract.outer(*[range(4)] * 2))
    for name, cost in ("kappa", apart > 0), ("kappa_linear", apart), ("kappa_quadratic", apart**2):
        found[name] = 1 - div((matrix * cost).sum(), (chance * cost).sum())
    spreads = [(np.outer(margin, margin) * (apart > 0)).sum() for margin in (actual, predicted)]
    duels = [
        pair_auc(y == a, s[:, a], w * np.isin(y, (a, b)))
        for a, b in permutations(np.flatnonzero(actual), 2)
    ]
    top_two = np.argsort(-s, axis=1, kind="stable")[:, :2]
    return found | {
        "accuracy": matrix.trace() / total,
        "error_rate": 1 - matrix.trace() / total,
        "balanced_accuracy": np.mean(matrix.diagonal()[actual > 0] / actual[actual > 0]),
        "mcc": div(matrix.trace() * total - actual @ predicted, np.prod(spreads) ** 0.5),
        "roc_auc_ovo": div(sum(duels), len(duels)),
        "log_loss": probability(np.ones(len(y)), s[np.arange(len(y)), y], w)["log_loss"],
        "brier": np.average(((s - np.eye(4)[y]) ** 2).sum(axis=1), weights=w),
        "ece": probability(1 * (s.argmax(axis=1) == y), s.max(axis=1), w)["ece"],
        "top_2_accuracy": np.average((top_two == y[:, None]).any(axis=1), weights=w),
    }


def regression(log, w):
    y, p, w = log["y"].to_numpy()[w > 0], log["p"].to_numpy()[w > 0], w[w > 0]
    covariance = np.cov(y, p, aweights=w, ddof=0)
    by_scikit_learn = {
        "mse": sk.mean_squared_error,
        "rmse": sk.root_mean_squared_error,
        "mae": sk.mean_absolute_error,
        "r2": sk.r2_score,
        "median_ae": sk.median_absolute_error,
        "mape": sk.mean_absolute_percentage_error,
        "rmsle": sk.root_mean_squared_log_error,
        "explained_variance": sk.explained_variance_score,
    }
    return {name: metric(y, p, sample_weight=w) for name, metric in by_scikit_learn.items()} | {
        "bias": np.average(p - y, weights=w),
        "relative_bias": w @ (p - y) / (w @ abs(y)),
        "max_error": sk.max_error(y, p),
        "smape": np.average(2 * abs(p - y) / (abs(p) + abs(y)), weights=w),
        "wape": w @ abs(p - y) / (w @ abs(y)),
        "pearson": covariance[0, 1] / np.sqrt(covariance.diagonal().prod()),
        "huber_1": np.average(huber(1, p - y), weights=w),
        "pinball_0.9": sk.mean_pinball_loss(y, p, alpha=0.9, sample_weight=w),
        "tweedie_1.5": sk.mean_tweedie_deviance(y, p, power=1.5, sample_weight=w),
    }


def binary_by_scikit_learn(log, w):
    y, s = log["y"].to_numpy(), log["s"].to_numpy()
    p, given = s >= 0.5, {"sample_weight": w}
    of_labels = {
        "accuracy": sk.accuracy_score,
        "error_rate": sk.zero_one_loss,
        "precision": sk.precision_score,
        "recall": sk.recall_score,
        "f1": sk.f1_score,
        "jaccard": sk.jaccard_score,
        "balanced_accuracy": sk.balanced_accuracy_score,
        "mcc": sk.matthews_corrcoef,
        "kappa": sk.cohen_kappa_score,
    }
    of_scores = {
        "roc_auc": sk.roc_auc_score,
        "average_precision": sk.average_precision_score,
        "log_loss": sk.log_loss,
        "brier": sk.brier_score_loss,
    }
    ratios = sk.class_likelihood_ratios(y, p, **given)
    return {
        **{name: metric(y, p, **given) for name, metric in of_labels.items()},
        **{name: metric(y, s, **given) for name, metric in of_scores.items()},
        **{f"fbeta_{b}": sk.fbeta_score(y, p, beta=b, **given) for b in (0.5, 2)},
        **{f"partial_auc_{f}": sk.roc_auc_score(y, s, max_fpr=f, **given) for f in (0.1, 0.5, 1)},
        **dict(zip(["lr_positive", "lr_negative"], ratios, strict=True)),
    }


def multiclass_by_scikit_learn(log, w):
    (y, p, s), given = _class_arrays(log), {"sample_weight": w}
    found = {
        "accuracy": sk.accuracy_score(y, p, **given),
        "balanced_accuracy": sk.balanced_accuracy_score(y, p, **given),
        "mcc": sk.matthews_corrcoef(y, p, **given),
        "kappa": sk.cohen_kappa_score(y, p, **given),
        "kappa_linear": sk.cohen_kappa_score(y, p, weights="linear", **given),
        "kappa_quadratic": sk.cohen_kappa_score(y, p, weights="quadratic", **given),
        "log_loss": sk.log_loss(y, s, **given),
        "brier": sk.brier_score_loss(y, s, **given),
    }
    for k in 1, 3:  # scikit-learn gives a tie to the later class
        found[f"top_{k}_accuracy"] = sk.top_k_accuracy_score(3 - y, s[:, ::-1], k=k, **given)
    if (w == 1).all():
        found["roc_auc_ovo"] = sk.roc_auc_score(y, s, multi_class="ovo")
    for how in "macro", "micro", "weighted":
        given["average"] = how
        found |= {
            f"precision_{how}": sk.precision_score(y, p, **given),
            f"recall_{how}": sk.recall_score(y, p, **given),
            f"f1_{how}": sk.f1_score(y, p, **given),
            f"fbeta_0.5_{how}": sk.fbeta_score(y, p, beta=0.5, **given),
            f"jaccard_{how}": sk.jaccard_score(y, p, **given),
            f"roc_auc_{how}": sk.roc_auc_score(y, s, multi_class="ovr", **given),
            f"average_precision_{how}": sk.average_precision_score(np.eye(4)[y], s, **given),
        }
    return found


def regression_by_scikit_learn(log, w):
    y, p, given = log["y"].to_numpy(), log["p"].to_numpy(), {"sample_weight": w}
    return {
        f"tweedie_{power}": sk.mean_tweedie_deviance(y, p, power=power, **given)
        for power in (-1, 0, 1, 2, 3)
    } | {f"pinball_{q}": sk.mean_pinball_loss(y, p, alpha=q, **given) for q in (0, 0.25, 1)}


REFERENCES = {"binary": binary, "multiclass": multiclass, "regression": regression}
SCIKIT_LEARN = {
    "binary": binary_by_scikit_learn,
    "multiclass": multiclass_by_scikit_learn,
    "regression": regression_by_scikit_learn,
}


def weights_of(log, weight):
    return np.ones(log.height) if weight is None else log[weight].cast(float).to_numpy()


def nulled(values):
    """As a result shows them: null for undefined."""
    return {name: None if value != value else value for name, value in values.items()}
