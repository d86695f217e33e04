"""The guide's recipe for multilabel data, run as it is printed there, against scikit-learn."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

GUIDE = (Path(__file__).parents[2] / "docs" / "classes.md").read_text("utf-8")


def test_the_recipe_matches_scikit_learn():
    section = GUIDE.partition("## Judge several labels a row")[2]
    example, recipe = re.findall(r"```python\n(.*?)```", section, re.DOTALL)[:2]
    names = {"pl": pl}
    exec(example, names)
    labels, random = np.array(names["labels"]), np.random.default_rng(0)
    y = random.random((300, len(labels))) < 0.3
    scores = 0.3 * y + 0.7 * random.random(y.shape)
    scores[:, 0] *= 0.45  # This label is never predicted.
    tags = [labels[row].tolist() for row in y]
    names["posts"] = pl.DataFrame({"post": range(len(y)), "tags": tags, "scores": scores.tolist()})
    exec(recipe, names)

    task, predicted = names["tagging"], scores >= 0.5
    table = task.metrics("f1", "roc_auc", "error_rate", by="label", overall=True)
    each, micro = table.filter(~pl.col("is_overall")), table.row(-1, named=True)
    assert each["label"].to_list() == labels.tolist()
    assert each["f1"].to_numpy() == pytest.approx(sk.f1_score(y, predicted, average=None))
    assert each["f1"].mean() == pytest.approx(sk.f1_score(y, predicted, average="macro"))
    assert each["roc_auc"].mean() == pytest.approx(sk.roc_auc_score(y, scores, average="macro"))
    assert micro["f1"] == pytest.approx(sk.f1_score(y, predicted, average="micro"))
    assert micro["roc_auc"] == pytest.approx(sk.roc_auc_score(y, scores, average="micro"))
    assert micro["error_rate"] == pytest.approx(sk.hamming_loss(y, predicted))
    posts = task.metrics("f1", "accuracy", by="post")
    samples = sk.f1_score(y, predicted, average="samples", zero_division=0)
    assert posts["f1"].fill_null(0).mean() == pytest.approx(samples)
    assert (posts["accuracy"] == 1).mean() == pytest.approx(sk.accuracy_score(y, predicted))
