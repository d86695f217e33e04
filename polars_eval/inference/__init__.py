"""How uncertain an estimate is. One account serves intervals and tests, weights and clusters.

1. A row's influence is its weight times the metric's slope in that weight. The squares of the
   influences add up to the variance (`influence`).
2. Each form of metric turns that variance into an interval, with made-up rows standing for what a
   small sample may have missed (`counts`, `classes`, `ranks`, `budgets` and `sums`).
3. Clusters change only the critical value, through the design effect of the same influences.
4. Tests take their variances from those influences and intervals (`paired` and `unpaired`).

docs/statistics.md has the formulas, their sources and their measured coverage.
"""
