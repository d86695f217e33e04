from functools import partial

import pytest
from prediction_logs import Route

from polars_eval.kernel import sorting
from polars_eval.reduction import reducer


@pytest.fixture(params=["eager", "lazy", "expression"])
def on(request):
    """`on(frame)` stands for `frame.eval`, once for each way of asking."""
    return partial(Route, request.param)


@pytest.fixture
def small_blocks(monkeypatch):
    """A few hundred rows are sorted in many slabs and blocks."""
    monkeypatch.setattr(sorting, "BLOCK", 16)
    monkeypatch.setattr(sorting, "SLAB", 100)


@pytest.fixture
def small_batches(monkeypatch):
    """A lazy source is read in the smallest batches there are: some 33,000 rows."""
    monkeypatch.setattr(reducer, "BATCH_VALUES", 1)
