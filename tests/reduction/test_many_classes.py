"""The work grows linearly with the classes, whether their scores are packed or in columns.

It is measured as the length of all the query plans that run. A plan that unpacked or checked every
class's score once for each class would grow with the square.
"""

import numpy as np
import polars as pl
import pytest
from prediction_logs import assert_same


def answer_and_work(verb, classes, packing, nulls, lazy):
    scores = np.random.default_rng(0).dirichlet(np.ones(classes), 200)
    log = pl.DataFrame(scores) if packing is None else pl.DataFrame({"s": scores})
    log = log.cast(pl.List(pl.Float64)) if packing == pl.List else log
    log = log.select(pl.when(pl.int_range(200) > 9).then(pl.all())) if nulls else log
    given = log.columns if packing is None else "s"
    log = log.with_columns(y=pl.int_range(200) % classes)
    task = (log.lazy() if lazy else log).eval.multiclass("y", scores=given, classes=range(classes))
    plans, collect = [], pl.LazyFrame.collect

    def recorded(query, *arguments, **options):
        plans.append(query.explain(optimized=False))
        return collect(query, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pl.LazyFrame, "collect", recorded)
        answer = (task.summarize() if verb == "summarize" else task).calibration().lazy().collect()
    return answer, sum(map(len, plans))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("nulls", [False, True])
@pytest.mark.parametrize("verb", ["summarize", "calibration"])
def test_packed_scores_cost_what_columns_do(verb, nulls, lazy):
    expected, of_columns = answer_and_work(verb, 60, None, nulls, lazy)
    for packing in None, pl.Array, pl.List:
        _, of_a_quarter = answer_and_work(verb, 15, packing, nulls, lazy)
        found, work = answer_and_work(verb, 60, packing, nulls, lazy)
        assert_same(found, expected)
        assert work < 4.4 * of_a_quarter
        assert work < 1.5 * of_columns
