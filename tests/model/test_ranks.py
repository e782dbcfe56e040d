import numpy as np
import pytest
from scipy import stats

from nextpatient.engine.compiler import LARGE_BATCH, Kernel
from nextpatient.model.monitor.tables import GRID, LEVEL, LEVELS_PER_SD, TOP_LEVEL
from nextpatient.model.ranks import (
    CELLS,
    RANKS,
    add,
    key_of,
    quantile,
    rank,
    rank_without_adding,
    reported_value,
)
from nextpatient.model.types import ABOVE, BELOW, EXACT


def rank_runs(sketches, values, levels):
    for run in range(len(values)):
        for i in range(values.shape[1]):
            levels[run, i] = rank(sketches[run], key_of(values[run, i], EXACT))


@pytest.fixture(scope="module")
def ranked():
    compiled = Kernel(rank_runs).sized(LARGE_BATCH)

    def ranked(values, sketches=None):
        values = np.atleast_2d(values)
        sketches = np.zeros(len(values), RANKS) if sketches is None else sketches
        levels = np.zeros(values.shape, np.int64)
        compiled(sketches, values, levels)
        return levels, sketches

    return ranked


def test_keys_sort_as_results_do():
    rows = [(-1e140, EXACT), (-2.0, BELOW), (-2.0, EXACT), (-2.0, ABOVE), (-1e-300, EXACT)]
    rows += [(0.0, BELOW), (0.0, EXACT), (5.0, EXACT), (1e7 + 0.1, EXACT), (1e7 + 0.2, BELOW)]
    keys = [key_of(*row) for row in rows]
    assert keys == sorted(set(keys))


def test_results_that_differ_only_in_the_last_bits_are_ties():
    assert key_of(0.1 * 3, EXACT) == key_of(0.3, EXACT)
    assert key_of(np.nextafter(1.0, 0), EXACT) == key_of(1.0, EXACT)
    assert key_of(-0.0, EXACT) == key_of(0.0, EXACT)


def test_every_edge_keeps_its_true_rank(ranked):
    values = np.random.default_rng(0).lognormal(size=5000)
    _, [sketch] = ranked(values)
    keys = np.sort([key_of(value, EXACT) for value in values])
    true_ranks = np.searchsorted(keys, sketch["edges"][: CELLS - 1], "right")
    assert (sketch["ranks"] / sketch["unit"]).tolist() == [0, *true_ranks, 5000]


@pytest.mark.parametrize("draw", ["normal", "cauchy", "coin", "rare"])
@pytest.mark.parametrize("when", [slice(12, 40), slice(40, 200), slice(200, 1000)])
def test_levels_are_uniform_and_independent(ranked, draw, when):
    generator, shape = np.random.default_rng(1), (1000, 1000)
    values = {
        "normal": lambda: generator.normal(size=shape),
        "cauchy": lambda: generator.standard_cauchy(shape),
        "coin": lambda: generator.integers(2, size=shape) * 1.0,
        "rare": lambda: (generator.random(shape) < 0.1) * generator.random(shape),
    }[draw]()
    sketches = np.zeros(len(values), RANKS)
    sketches["rng_state"] = generator.integers(1 << 60, size=len(values))
    levels = ranked(values, sketches)[0][:, when]
    expected = np.bincount(LEVEL + TOP_LEVEL) / GRID * levels.size
    assert stats.chisquare(np.bincount(levels.ravel() + TOP_LEVEL), expected).pvalue > 1e-3
    lagged = np.corrcoef(levels[:, 1:].ravel(), levels[:, :-1].ravel())[0, 1]
    assert abs(lagged) < 4 / np.sqrt(levels.size)


def test_levels_lose_little_of_normal_results(ranked):
    values = np.random.default_rng(2).normal(size=(50, 3000))
    scores = ranked(values)[0][:, 2000:] / LEVELS_PER_SD
    assert np.mean((scores - values[:, 2000:]) ** 2) < 0.01


def test_ranks_stay_right_beyond_500_million_results(ranked):
    generator = np.random.default_rng(3)
    _, sketches = ranked(generator.normal(size=200_000))
    sketches["ranks"] = sketches["ranks"] * ((2**29 - 100) / sketches["ranks"][0, -1])
    sketches["unit"] = 1
    values = generator.normal(size=5000)
    levels, [sketch] = ranked(values, sketches)
    assert 2**28 < sketch["ranks"][-1] < 2**29
    assert np.mean((levels / LEVELS_PER_SD - values) ** 2) < 0.01


def test_quantiles_ignore_a_wild_value(ranked):
    _, [sketch] = ranked(np.r_[1e30, np.random.default_rng(4).normal(-50, 2, 2000)])
    found = [quantile(sketch, share) for share in (0.16, 0.5, 0.84)]
    assert found == pytest.approx([-52, -50, -48], abs=0.5)


@pytest.mark.parametrize("value", [0.0, 0.1, -1.2, 0.038, 139.0, 1234567.8, 3.2e-9, 9999999.0])
def test_values_come_back_as_they_were_reported(value):
    assert reported_value(key_of(value, EXACT)) == value


def test_ranking_without_adding_leaves_the_results_alone(ranked):
    _, [table] = ranked(np.random.default_rng(5).normal(size=2000))
    before = table["ranks"].copy()
    assert rank_without_adding(table, key_of(1.0, EXACT)) == pytest.approx(LEVELS_PER_SD, abs=2)
    assert (table["ranks"] == before).all()


def test_a_following_table_sharpens_where_results_have_moved():
    generator, [table] = np.random.default_rng(6), np.zeros(1, RANKS)
    for value in np.r_[generator.normal(0, 100, 1000), generator.normal(20, 0.1, 2000)]:
        add(table, key_of(value, EXACT), 0.997, True)
    found = [quantile(table, share) for share in (0.16, 0.5, 0.84)]
    assert found == pytest.approx([19.9, 20, 20.1], abs=0.03)
