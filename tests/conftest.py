from functools import partial

import pytest
from prediction_logs import Route

from polars_eval.kernel import external, ranking, sorting, spill
from polars_eval.reduction import batches, keeping
from polars_eval.sources import scan


@pytest.fixture(params=["eager", "lazy", "expression", "eager expression"])
def on(request):
    """`on(frame)` stands for `frame.eval`, once for each way of asking."""
    if request.param == "eager expression":
        return partial(Route, "expression", engine="eager")
    return partial(Route, request.param)


@pytest.fixture
def small_blocks(monkeypatch):
    """A few hundred rows are sorted in many blocks, and their order is not cached."""
    monkeypatch.setattr(sorting, "BLOCK", 16)
    monkeypatch.setattr(ranking, "MOST_CACHED", 100)


@pytest.fixture
def spilling(monkeypatch):
    """Any source is read in three batches, spilled, and ranked in pieces of up to 64 rows."""

    def in_batches(source, values):
        rows = source.lazy().collect()
        return rows.iter_slices(rows.height // 3 + 1) if rows.height else [rows]

    monkeypatch.setattr(scan, "in_batches", in_batches)
    monkeypatch.setattr(batches, "BATCH_PER_CELLS", 0)
    monkeypatch.setattr(keeping, "MOST_KEPT_BYTES", 0)
    monkeypatch.setattr(keeping, "KEPT_PART", 70)
    monkeypatch.setattr(spill, "CHUNK", 110)
    monkeypatch.setattr(external, "PIECE", 64)
    monkeypatch.setattr(external, "MOST_PIVOTS", 3)


@pytest.fixture
def small_batches(monkeypatch):
    """A lazy source is read in the smallest batches there are: some 33,000 rows."""
    monkeypatch.setattr(batches, "BATCH_VALUES", 1)
