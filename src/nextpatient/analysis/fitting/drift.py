"""Whether a stream drifts, and how quickly: which half-lives `fit` may choose from.

The log score alone cannot say. Forgetting also gains on it by shedding wild values, and by
following one patient whose results come in a run. Neither helps to forecast the next patient. So
results are replaced by their ranks, which tames wild values, and are averaged in blocks. Each block
is forecast from the earlier ones, leaving out its neighbour, which may share a patient's run. A
half-life must do that better than no forgetting, and by more than on the same blocks shuffled.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from nextpatient.analysis.fitting.groups import Indices, Switches
from nextpatient.engine.rows import Rows
from nextpatient.model.types import Floats

_SHORTEST = 20  # A shorter half-life leaves too few results to tell the chance of a rare one.
_BLOCK = 50  # Results in a block, unless that makes too few blocks or too many.
_FEWEST_BLOCKS, _MOST_BLOCKS = 20, 200
_SHUFFLES = 199
_NEARLY_BEST = 0.9
_LEAST_GAIN = 0.01  # As a share of the variance of one result.


def suited_half_lives(rows: Rows, half_lives: Sequence[int]) -> Switches:
    """For each half-life, whether it follows a real drift in one stream's level or spread."""
    suited, values = np.zeros(len(half_lives), np.bool_), rows.values
    if len(rows.patients):
        values = values[_first_of_runs(rows.patients)]
    if len(values) < 3 * _SHORTEST:
        return suited
    count = min(max(len(values) // _BLOCK, _FEWEST_BLOCKS), _MOST_BLOCKS)
    lives = [at for at, life in enumerate(half_lives) if _SHORTEST <= life <= len(rows.values) / 3]
    decays = 0.5 ** (len(rows.values) / count / np.array([np.inf, *np.take(half_lives, lives)]))
    distances = np.arange(2, count)[:, None] - np.arange(count) - 2
    weights = np.where(distances >= 0, decays[:, None, None] ** distances.clip(0), 0.0)
    weights /= weights.sum(axis=2, keepdims=True)

    for scores in _scores(values):
        blocks = scores[len(scores) % count :].reshape(count, -1).mean(axis=1)[_orders(count)]
        forecasts = np.tensordot(weights, blocks, 1)  # One product, as each may wake threads.
        errors = np.square(forecasts - blocks[2:]).mean(axis=1)
        gains = errors[0] - errors[1:]  # A row for each half-life, and a column for each order.
        if gains[:, 0].max() > max(gains[:, 1:].max(), _LEAST_GAIN):
            suited[lives] |= gains[:, 0] >= _NEARLY_BEST * gains[:, 0].max()
    return suited


def _first_of_runs(patients: np.typing.NDArray[np.integer]) -> Indices:
    """The results whose patient had no other among the `_BLOCK` before."""
    order = np.argsort(patients, kind="stable")
    same = (patients[order[1:]] == patients[order[:-1]]) & (patients[order[1:]] != 0)
    return np.delete(np.arange(len(patients)), order[1:][same & (np.diff(order) <= _BLOCK)])


def _scores(values: Floats) -> tuple[Floats, Floats]:
    """Each result's rank, and its rank's distance from the middle. Both have a variance near 1."""
    _, places, ties = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (ties.cumsum() - ties / 2)[places] / len(values) - 0.5
    return 12**0.5 * ranks, 48**0.5 * np.abs(ranks)


@lru_cache(8)
def _orders(count: int) -> Indices:
    """A column for the blocks' real order, and one for each shuffle."""
    random, real = np.random.default_rng(0), np.arange(count)
    return np.column_stack([real, *(random.permutation(real) for _ in range(_SHUFFLES))])
