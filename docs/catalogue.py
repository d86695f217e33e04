"""Write metrics.md from the catalogue: python docs/catalogue.py"""

from pathlib import Path

import polars as pl

import polars_eval as pe
from polars_eval.kinds import KINDS as ALL_KINDS
from polars_eval.metrics.metric import Family
from polars_eval.metrics.multiclass import AVERAGES

OPENING = """\
# Metrics

This page is generated from the catalogue by `python docs/catalogue.py`. `pe.list_metrics()` gives
the same list as a frame. A parameter is part of the name, as in `fbeta_2` or `pinball_0.9`.
Definitions are scikit-learn's, apart from [these differences](scikit-learn.md#differences).
"""

AVERAGED = """
Any binary metric from `prevalence` to `partial_auc_<max fpr>` also takes a suffix, as in `f1_macro`
or `fbeta_0.5_weighted`. [The rules](rules.md#classes) say which classes an average runs over.

| Suffix | The binary metric, each class against the rest, ... |
|---|---|
"""


def table(task):
    lines = ["| Name | Better | Range | Needs scores | Meaning |", "|---|---|---|---|---|"]
    own = pe.list_metrics().filter(
        ~pl.col("name").str.contains(f"_({'|'.join(AVERAGES)})$"), task=task
    )
    for name, _, direction, needs_scores, meaning in own.rows():
        entry = ALL_KINDS[task].catalogue[name]
        low, high = (f"{end:g}".replace("inf", "∞") for end in entry.example.range)
        if isinstance(entry, Family):
            meaning += f" The number is {entry.domain}."
        scores = "yes" if needs_scores else ""
        lines.append(f"| `{name}` | {direction or ''} | {low} to {high} | {scores} | {meaning} |")
    return "\n".join(lines) + "\n"


def page():
    suffixes = "".join(f"| `_{name}` | {meaning} |\n" for name, meaning in AVERAGES.items())
    sections = {task: f"\n## {task.capitalize()}\n\n{table(task)}" for task in ALL_KINDS}
    sections["multiclass"] += AVERAGED + suffixes
    return OPENING + "".join(sections.values())


if __name__ == "__main__":
    Path(__file__).with_name("metrics.md").write_text(page(), encoding="utf-8")
