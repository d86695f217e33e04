"""A summary offers only the verbs that it can answer for its kind of task."""

import copy
import pickle

import pytest
from prediction_logs import EVERY_KIND, assert_same, make_log, task_of

import polars_eval as pe

COMMON = {"metrics", "changes", "check", "plot", "report", "write"}
OF_CLASSES = {"confusion_matrix", "threshold_sweep", "calibration", "pick_threshold"}
OFFERED = {
    "binary": COMMON | OF_CLASSES,
    "multiclass": COMMON | OF_CLASSES | {"one_vs_all"},
    "regression": COMMON,
    "retrieval": COMMON,
}


def public(value):
    return {name for name in dir(value) if not name.startswith("_")}


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_the_verbs_of_a_summary_however_it_was_made(kind, tmp_path):
    made = task_of(make_log(kind).eval, kind).summarize()
    made.write(tmp_path / "summary.parquet")
    copies = [pe.read_summary(tmp_path), pickle.loads(pickle.dumps(made)), copy.deepcopy(made)]
    verbs = public(pe.BinaryTask) | public(pe.MulticlassTask) | COMMON
    empty = task_of(make_log(kind).clear().eval, kind).summarize()
    for summary in made, made + empty, sum([made]), *copies:
        assert isinstance(summary, pe.Summary)
        assert public(summary) == OFFERED[kind]
        assert {verb for verb in verbs - {"plot"} if hasattr(summary, verb)} == (
            OFFERED[kind] - {"plot"}
        )
    for summary in copies:
        assert_same(summary.metrics(), made.metrics())


@pytest.mark.parametrize(
    ("kind", "verb", "said"),
    [
        ("binary", "lift", "takes the rows"),
        ("regression", "compare", "takes the rows"),
        ("binary", "one_vs_all", "for multiclass tasks"),
        ("regression", "calibration", "for binary and multiclass tasks"),
        ("binary", "metrix", "no attribute 'metrix'"),
    ],
)
def test_a_missing_verb_says_why(kind, verb, said):
    summary = task_of(make_log(kind).eval, kind).summarize()
    with pytest.raises(AttributeError, match=said):
        getattr(summary, verb)
