"""The distance between two histograms, and the test that both come from one distribution.

Every array has a row for each segment and a column for each bin. Weights and clusters are first
turned into effective counts, after Rao and Scott, so that one chi-squared test serves every design.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from polars_eval.kernel.arrays import Array, effective_size, ratio

LARGE_COUNT = 50
"""Pearson's test is used where every expected count reaches this. The usual limit of 5 is too low
for the far tail, where a table of many tests is decided."""
MARGIN = 1.02
"""At small counts, G's far tail is a little heavier than its mean and variance suggest."""
TRUSTED_CLUSTERS = 100
"""With this many clusters, a side's own covariance counts as much as that of both sides."""


class Histograms(NamedTuple):
    rows: Array
    """The rows that weigh more than 0."""
    weight: Array
    squares: Array
    products: Array | None = None
    """For each pair of bins, the sum over clusters of the product of their weights in the two."""

    def take(self, segments: Array | slice) -> Histograms:
        return Histograms(*(own[segments] for own in self if own is not None))

    @property
    def shares(self) -> Array:
        return ratio(self.weight, _total(self.weight))

    def normalised(self) -> Histograms:
        """The same histograms with a mean weight of 1 in each segment."""
        mean = ratio(_total(self.weight), _total(self.rows))
        products = None if self.products is None else self.products / mean[..., None] ** 2
        return Histograms(self.rows, self.weight / mean, self.squares / mean**2, products)


def _total(values: Array) -> Array:
    return np.asarray(values.sum(axis=1, keepdims=True))


def psi(first: Histograms, second: Histograms) -> Array:
    """The population stability index. A bin that one side lacks has the share of half a row."""
    a, b = (
        np.where(side.weight > 0, side.shares, ratio(0.5, _total(side.rows)))
        for side in (first, second)
    )
    terms = np.where((first.weight > 0) | (second.weight > 0), (a - b) * np.log(a / b), 0)
    return np.where(_both_have_rows(first, second), terms.sum(axis=1), np.nan)


def _both_have_rows(first: Histograms, second: Histograms) -> Array:
    return np.asarray(first.rows.any(axis=1) & second.rows.any(axis=1))


def same_distribution(first: Histograms, second: Histograms) -> Array:
    """The p-value of each segment. It is undefined with no rows, or one cluster, on a side."""
    testable = _both_have_rows(first, second)
    if first.products is not None:
        testable &= (_cluster_count(first) > 1 + 1e-9) & (_cluster_count(second) > 1 + 1e-9)
    p_values = np.full(len(testable), np.nan)
    if testable.any():
        p_values[testable] = _test(*(side.take(testable).normalised() for side in (first, second)))
    return p_values


def _test(first: Histograms, second: Histograms) -> Array:
    from scipy.special import chdtrc, fdtrc

    scales = np.stack([_weight_scale(first, second), _weight_scale(second, first)])
    weights = np.stack([first.weight, second.weight])
    if first.products is None:
        statistic, freedom = _chi_squared(weights / scales, scales)
        return np.asarray(chdtrc(freedom, statistic))
    effects, spread, cluster_freedom = _cluster_effects(first, second)
    statistic, freedom = _chi_squared(weights / (scales * effects), scales * effects)
    # With the largest eigenvalue as its scale, chi-squared has the statistic's mean, and a tail
    # that falls off at the same rate. Satterthwaite's scale is too small that far out. Thomas and
    # Rao's F distribution then allows for the few clusters that the effects may come from.
    parts = np.maximum(freedom / spread, 1)
    return np.asarray(fdtrc(parts, np.minimum(parts * cluster_freedom, 1e9), statistic / freedom))


def _weight_scale(own: Histograms, other: Histograms) -> Array:
    """Each bin's Σw² / Σw, which its weight is divided by to behave like a count of rows.

    A small sample can miss a bin's heavy rows, so the scale of both sides together is a floor.
    """
    alone = np.where(own.weight > 0, ratio(own.squares, own.weight), _unseen_weight(own))
    together = ratio(own.squares + other.squares, own.weight + other.weight)
    return np.asarray(np.fmax(alone, together))


def _unseen_weight(side: Histograms) -> Array:
    """How heavy the rows are that an empty bin may have missed.

    That is the scale of its whole segment or, if higher, that of the bin in the other segments,
    which shows where rows were sampled at a low rate. The bins that the segment does have tell how
    its weights compare with theirs.
    """
    rows, weight, squares = (own.sum(axis=0) for own in side[:3])
    usual = _total(side.rows * np.nan_to_num(ratio(weight, rows)))
    elsewhere = ratio(squares, weight) * _total(side.weight) / usual
    return np.asarray(np.fmax(_total(side.squares) / _total(side.weight), elsewhere))


def _chi_squared(counts: Array, scales: Array) -> tuple[Array, Array]:
    """The statistic and its degrees of freedom, for the effective counts of the two sides.

    It is Pearson's where all expected counts are large. Elsewhere it is the G statistic, which one
    row in a rare bin can't blow up, scaled to a chi-squared of its own mean and variance.
    """
    from scipy.special import rel_entr

    expected = _expected(counts, scales)
    both, smaller = counts.sum(axis=0), expected.min(axis=0)
    used = both > 0
    statistic = np.where(used, ratio((counts - expected) ** 2, expected), 0).sum(axis=(0, 2))
    freedom = used.sum(axis=1) - 1.0
    if (sparse := (used & (smaller < LARGE_COUNT)).any(axis=1)).any():
        deviance = 2 * rel_entr(counts[:, sparse], expected[:, sparse]).sum(axis=(0, 2))
        moments, cells = np.zeros((2, *both.shape)), used & sparse[:, None]
        moments[:, cells] = _deviance_moments(both[cells], smaller[cells])
        mean, variance = moments[:, sparse].sum(axis=2)
        scale = np.maximum(variance / (2 * mean), 1)
        # Fixing the sides' totals takes one degree of freedom.
        statistic[sparse], freedom[sparse] = deviance / (MARGIN * scale), (mean - 1) / scale
    rounding = statistic < 1e-14 * both.sum(axis=1)
    return np.where(rounding, 0, statistic), np.maximum(freedom, 1)


def _expected(counts: Array, scales: Array) -> Array:
    """The most likely counts if the sides' weights have the same ratio in every bin.

    Each bin's total is then split by odds that are one unknown times the ratio of its scales.
    Newton's method finds it, at once where the scales are equal.
    """
    from scipy.special import expit

    both, offset = counts.sum(axis=0), np.log(scales[1] / scales[0])
    first, second = map(_total, counts * scales)
    log_odds = np.log(first / second)
    for _ in range(100):
        share = expit(log_odds + offset)
        step = ratio(_total(counts[0] - both * share), _total(both * share * (1 - share)))
        log_odds = log_odds + step.clip(-1, 1)
        if not (abs(step) > 1e-10).any():
            break
    return np.stack([both * expit(sign * (log_odds + offset)) for sign in (1, -1)])


def _deviance_moments(total: Array, expected: Array) -> Array:
    """The mean and variance of a bin's part of G, with `expected` of `total` rows on one side.

    They are summed over the binomial distribution for small counts. Beyond those, the part is
    chi-squared times Williams' factor.
    """
    from scipy.special import rel_entr

    factor = 1 + (1 / expected + 1 / (total - expected) - 1 / total) / 6
    moments, small = np.stack([factor, 2 * factor**2]), expected < 10
    trials = np.maximum(total[small].round(), 1)
    mean = np.minimum(expected[small], trials / 2)
    chance, sums = np.exp(trials * np.log1p(-mean / trials)), np.zeros((2, len(trials)))
    for count in range(30):
        rest = np.maximum(trials - count, 0)
        part = 2 * (rel_entr(count, mean) + rel_entr(rest, trials - mean))
        sums += chance * part, chance * part**2
        chance = chance * rest / (count + 1) * mean / (trials - mean)
    moments[:, small] = sums[0], sums[1] - sums[0] ** 2
    return moments


def _cluster_count(side: Histograms) -> Array:
    assert side.products is not None
    return effective_size(side.weight.sum(axis=1), side.products.sum(axis=(1, 2)))


def _centred(products: Array, shares: Array, size: Array) -> Array:
    """Sums of products of weights, as the covariance of the bins' weights about these shares."""
    margins = products.sum(axis=2)
    cross = shares[:, :, None] * (margins - shares * _total(margins) / 2)[:, None, :]
    unbiased = ratio(size, size - 1)[:, None, None]
    return np.asarray((products - cross - cross.swapaxes(1, 2)) * unbiased)


def _pair_covariance(side: Histograms) -> Array:
    """What pairs of rows in the same cluster add to the covariance of the bins' weights."""
    assert side.products is not None
    of_rows = side.squares[:, :, None] * np.eye(side.squares.shape[1])
    rows = effective_size(side.weight.sum(axis=1), side.squares.sum(axis=1))
    by_cluster = _centred(side.products, side.shares, _cluster_count(side))
    return np.asarray(by_cluster - _centred(of_rows, side.shares, rows))


def _steadied(first: Histograms, second: Histograms, own: Array) -> tuple[Array, Array]:
    """Two estimates that are steadier than each side's `own` `_pair_covariance`, and their freedom.

    Few clusters can look more alike, or less, than they are. So one estimate takes the covariance
    of a single pair from both sides together, which holds even if their clusters differ in size.
    The other moves from there towards the side's own as its clusters grow in number.
    """
    sides = first, second
    total = np.stack([side.weight.sum(axis=1) for side in sides])
    squares = np.stack([side.squares.sum(axis=1) for side in sides])
    clusters = np.stack([_cluster_count(side) for side in sides])
    pairs = np.maximum(total**2 / clusters - squares, 0)
    # The nearer that a side's clusters are to single rows, the less they say of pairs, and the less
    # its effects are in doubt.
    paired = pairs / (pairs + squares)
    say = (clusters - 1) * paired
    per_pair = np.nan_to_num(ratio(say, pairs * say.sum(axis=0)))
    pooled = pairs[..., None, None] * (per_pair[..., None, None] * own).sum(axis=0)
    trust = (clusters / (clusters + TRUSTED_CLUSTERS))[..., None, None]
    freedom = (clusters - 1).sum(axis=0) / np.maximum(paired.max(axis=0), 1e-9) ** 2
    return np.stack([pooled, pooled + trust * (own - pooled)]), freedom


def _cluster_effects(first: Histograms, second: Histograms) -> tuple[Array, Array, Array]:
    """Each side's design effect in each bin, the largest eigenvalue of the covariance that is left
    once the bins are divided by those effects, and their degrees of freedom.

    Of the two estimates of the covariance, the more cautious one stands.
    """
    own = np.stack([_pair_covariance(first), _pair_covariance(second)])
    covariances, freedom = _steadied(first, second, own)
    total = np.stack([_total(first.weight), _total(second.weight)])
    squares = np.stack([_total(first.squares), _total(second.squares)])
    shares = (first.weight + second.weight) / total.sum(axis=0)
    by_row = squares * (first.squares + second.squares) / squares.sum(axis=0)
    added = np.diagonal(covariances, axis1=-2, axis2=-1).max(axis=0).clip(min=0)
    effects = 1 + np.nan_to_num(ratio(added, by_row * (1 - shares).clip(min=0)))
    # One large cluster can make up a rare bin, which only that side's own effect shows.
    alone = np.stack([side.squares * (1 - side.shares) for side in (first, second)])
    effects = np.fmax(effects, 1 + ratio(np.diagonal(own, axis1=-2, axis2=-1), alone))

    # From here on, these are covariances of the difference between the sides' shares.
    of_rows = (by_row / total**2).sum(axis=0)[:, :, None] * np.eye(shares.shape[1])
    of_difference = of_rows + (covariances / total[..., None] ** 2).sum(axis=1)
    unit = np.nan_to_num(ratio(1.0, np.sqrt((by_row * effects / total**2).sum(axis=0))))
    largest = np.linalg.eigvalsh(of_difference * unit[:, :, None] * unit[:, None, :])[..., -1]
    return effects, largest.max(axis=0).clip(min=1), freedom
