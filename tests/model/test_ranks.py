import numpy as np
import pytest
from scipy import stats

from nextpatient.engine.compiler import LARGE_BATCH, Kernel
from nextpatient.model import ranks
from nextpatient.model.ranks import Dice, Ranks, add, draw, key_of, weight_of
from nextpatient.model.shares import share_beyond, value_at
from nextpatient.model.types import ABOVE, BELOW, EXACT, blank, dtype_of


def rank_runs(tables, dice, values, decay, shares):
    for run in range(len(values)):
        for i in range(values.shape[1]):
            low, high = add(tables[run], key_of(values[run, i], EXACT), decay)
            shares[run, i] = low + draw(dice[0], low) * (high - low)


@pytest.fixture(scope="module")
def ranked():
    compiled = Kernel(rank_runs).sized(LARGE_BATCH)

    def ranked(values, tables=None, decay=1.0):
        values = np.atleast_2d(values)
        tables = np.zeros(len(values), dtype_of(Ranks)) if tables is None else tables
        shares = np.zeros(values.shape)
        compiled(tables, np.zeros(1, dtype_of(Dice)), values, decay, shares)
        return shares, tables

    return ranked


def quantiles(table):
    return [value_at(table, -1.0, share)[0] for share in (0.16, 0.5, 0.84)]


def test_keys_sort_as_results_do():
    rows = [(-1e140, EXACT), (-2.0, BELOW), (-2.0, EXACT), (-2.0, ABOVE), (-1e-300, EXACT)]
    rows += [(0.0, BELOW), (0.0, EXACT), (5.0, EXACT), (1e7 + 0.1, EXACT), (1e7 + 0.2, BELOW)]
    keys = [key_of(*row) for row in rows]
    assert keys == sorted(set(keys))
    assert [ranks.kind_of(key) for key in keys] == [kind for _, kind in rows]


def test_results_that_differ_only_in_the_last_bits_are_ties():
    assert key_of(0.1 * 3, EXACT) == key_of(0.3, EXACT)
    assert key_of(np.nextafter(1.0, 0), EXACT) == key_of(1.0, EXACT)
    assert key_of(-0.0, EXACT) == key_of(0.0, EXACT)


def test_results_of_few_values_are_counted_exactly(ranked):
    values = np.random.default_rng(0).normal(140, 3, 5000).round()
    _, [table] = ranked(values)
    for limit in range(132, 149):
        share = share_beyond(table, 1.0, limit, limit + 0.5)
        assert share * 5001 == pytest.approx((values > limit).sum(), abs=1)


@pytest.mark.parametrize("side", [1.0, -1.0])
@pytest.mark.parametrize("passed", [20, 100, 1000, 10_000])
def test_shares_hold_far_into_a_long_tail_and_values_are_their_inverse(ranked, side, passed):
    values = np.random.default_rng(0).standard_t(2, 50_000)
    _, [table] = ranked(values)
    limit = side * np.sort(side * values)[-passed - 1]
    share = share_beyond(table, side, limit, limit)
    assert share == pytest.approx(passed / 50_000, rel=0.15)
    assert value_at(table, side, share)[0] == pytest.approx(limit)


@pytest.mark.parametrize("shape", ["normal", "cauchy", "coin", "rare"])
@pytest.mark.parametrize("when", [slice(0, 40), slice(40, 200), slice(200, 1000)])
def test_shares_are_uniform_and_independent(ranked, shape, when):
    generator, size = np.random.default_rng(1), (1000, 1000)
    values = {
        "normal": lambda: generator.normal(size=size),
        "cauchy": lambda: generator.standard_cauchy(size),
        "coin": lambda: generator.integers(2, size=size) * 1.0,
        "rare": lambda: (generator.random(size) < 0.1) * generator.random(size),
    }[shape]()
    shares = ranked(values)[0][:, when]
    assert stats.chisquare(np.histogram(shares, 100, (0, 1))[0]).pvalue > 1e-3
    lagged = np.corrcoef(shares[:, 1:].ravel(), shares[:, :-1].ravel())[0, 1]
    assert abs(lagged) < 4 / np.sqrt(shares.size)


def test_ranks_lose_little_of_normal_results(ranked):
    values = np.random.default_rng(2).normal(size=(50, 3000))
    scores = stats.norm.ppf(ranked(values)[0][:, 2000:])
    assert np.mean((scores - values[:, 2000:]) ** 2) < 0.01


def test_ranks_stay_right_beyond_500_million_results(ranked):
    generator = np.random.default_rng(3)
    _, tables = ranked(generator.normal(size=200_000))
    tables["before"] = tables["before"] * ((2**29 - 100) / tables["before"][0, -1])
    tables["unit"] = 1
    values = generator.normal(size=5000)
    shares, [table] = ranked(values, tables)
    assert 2**28 < table["before"][-1] < 2**29
    assert np.mean((stats.norm.ppf(shares) - values) ** 2) < 0.01


def test_quantiles_ignore_a_wild_value(ranked):
    _, [table] = ranked(np.r_[1e30, np.random.default_rng(4).normal(-50, 2, 2000)])
    assert quantiles(table) == pytest.approx([-52, -50, -48], abs=0.2)


def test_a_fading_table_sharpens_where_results_have_moved(ranked):
    generator = np.random.default_rng(6)
    values = np.r_[generator.normal(0, 100, 1000), generator.normal(20, 0.1, 2000)]
    _, [table] = ranked(values, decay=0.997)
    assert quantiles(table) == pytest.approx([19.9, 20, 20.1], abs=0.03)


@pytest.mark.parametrize("first", [1, 5, 300, 599])
@pytest.mark.parametrize("decay", [1.0, 0.5])
def test_a_merged_table_has_the_results_of_both(ranked, first, decay):
    values, merged = np.random.default_rng(7).lognormal(size=600), blank(Ranks)
    ranks.merge(merged, ranked(values[:first])[1][0], decay, ranked(values[first:])[1][0])
    weights = np.where(np.arange(600) < first, decay, 1)
    assert weight_of(merged) == pytest.approx(weights.sum(), rel=1e-4)
    for limit in (0.2, 1, 4):
        expected = np.average(values > limit, weights=weights)
        assert share_beyond(merged, 1.0, limit, limit) == pytest.approx(expected, abs=0.015)
