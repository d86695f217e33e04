"""Judge a generated ticket classifier per channel, and class by class."""

import numpy as np
import polars as pl

import polars_eval as pe

TOPICS = ["billing", "bug", "cancel"]

random, rows = np.random.default_rng(0), 30_000
channel = random.choice(["chat", "email"], rows)
topic = random.choice(len(TOPICS), rows, p=[0.5, 0.35, 0.15])
odds = np.exp(random.normal(size=(rows, len(TOPICS))))
odds[np.arange(rows), topic] *= np.where(channel == "email", 8, 3)
log = pl.DataFrame(odds / odds.sum(axis=1, keepdims=True), TOPICS).with_columns(
    channel=channel, topic=np.array(TOPICS)[topic]
)

tickets = pe.Eval(log).multiclass("topic", scores=TOPICS)
print(tickets.metrics("accuracy", "f1_macro", "roc_auc_macro", "log_loss", by="channel"))
print(tickets.one_vs_all("precision", "recall"))
print(
    tickets.confusion_matrix(normalize="actual").pivot("predicted", index="actual", values="share")
)
