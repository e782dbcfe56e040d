"""`check`, `fit` and `simulate`: false failures, power, time and memory."""

import math
import tracemalloc
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import signal, special

import nextpatient
from benchmarks.timing import race, table, verdict

KEYS_BY_LENGTH = {15: 300, 100: 300, 1_000: 250, 20_000: 15}
PRIOR = {"prior_mean": 0, "prior_n": 4, "variance_guess": 1, "variance_df": 5}
VAGUE = {"variance_guess": 1, "variance_df": 1}
SODIUM = {"threshold": 145, "lower_threshold": 135}
POWERS = (0, -1, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1.5, 2, 3)
MOST_SHAPED = 2**19  # The checks of a model's shape go by so many of the latest results.
HALF_LIVES = (20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 20_000)

random = np.random.default_rng(2024)


def below(values, limit):
    texts = pa.array(values.ravel()).cast(pa.string()).to_numpy(zero_copy_only=False)
    return np.where(values.ravel() < limit, f"<{limit}", texts).reshape(values.shape)


def from_prior(z):
    sd = np.sqrt(5 / random.chisquare(5, (len(z), 1)))
    return sd * (z + random.normal(0, 0.5, (len(z), 1)))


def sodium(z):
    return np.round(140 + random.random((len(z), 1)) + 2.5 * z)


# Each turns standard Normal scores, a row for each key, into reported results.
FROM_THE_MODEL = {
    "Plain": (lambda z: z, {"threshold": 2}),
    "Known variance": (lambda z: z, {"threshold": 2, "variance": 1}),
    "Sodium in whole numbers, limits on the grid": (sodium, SODIUM),
    "Rounded to one sd": (np.round, {"threshold": 2}),
    "Creatinine rounded in mg/dL, and again in µmol/L": (
        lambda z: ((1 + 0.15 * z).round(1) * 88.4).round(),
        {"threshold": 106},
    ),
    "Log scale, rounded to 0.1": (
        lambda z: np.exp(0.6 * z - 0.3).round(1),
        {"transform": "log", "threshold": 1.2},
    ),
    "30% censored": (lambda z: below(z, -0.52), {"threshold": 2}),
    "Rounded, then 25% censored": (lambda z: below(sodium(z), 139), {"threshold": 145}),
    "Priors": (from_prior, {"threshold": 2, **PRIOR}),
    "half_life 50": (lambda z: z, {"threshold": 2, "half_life": 50}),
    "half_life 50, rounded and censored": (
        lambda z: below(sodium(z), 139),
        {"threshold": 145, "half_life": 50},
    ),
}
NOT_FROM_THE_MODEL = {
    "Log-normal: 0.03% forecast for a 1% tail": (lambda z: np.exp(z / 2), {"threshold": 3.2}),
    "Student-t with 4 df": (lambda z: random.standard_t(4, z.shape), {}),
    "Variance twice the known one": (lambda z: z, {"variance": 0.5}),
    "Lag-1 correlation 0.4": (lambda z: signal.lfilter([1], [1, -0.4], z), {}),
    "A shift of 1 sd halfway": (lambda z: z + np.linspace(0, 1, z.shape[1]).round(), {}),
    "Prior mean 4 prior sds out": (lambda z: z + 2, PRIOR),
}
# Given how many results ago each one was, and a phase: its mean, its sd, and its chance of being
# from a second population, which lies 3 sd higher.
CHANGES = {
    "Stable": lambda ago, _: (0, 1, 0),
    "The sd doubled 50 results ago": lambda ago, _: (0, 1 + (ago < 50), 0),
    "The sd doubled 300 results ago": lambda ago, _: (0, 1 + (ago < 300), 0),
    "A rise of 1 sd, 50 results ago": lambda ago, _: (ago < 50, 1, 0),
    "A fall of 1 sd, 100 results ago": lambda ago, _: (-1 * (ago < 100), 1, 0),
    "A fifth were high, until half way": lambda ago, _: (0, 1, 0.2 * (ago > ago.max() / 2)),
    "A cycle of 1 sd, every 1,000": lambda ago, phase: (np.sin(ago / 159 + phase), 1, 0),
    "A cycle of 0.5 sd, every 300": lambda ago, phase: (np.sin(ago / 48 + phase) / 2, 1, 0),
}


class Verdicts(NamedTuple):
    """Shares of files."""

    wrong: float
    wrong_and_trusted: float
    failed: float


def late_verdicts(change: str, length: int, files: int, **settings: float) -> Verdicts:
    """Hold the final chance of a result above 2 against the true one, and against its verdict."""
    random, shape = np.random.default_rng(length), (files, length + 1)
    course = CHANGES[change](np.arange(length, -1, -1), random.uniform(0, 2 * np.pi, (files, 1)))
    mean, sd, high = (np.broadcast_to(each, shape) for each in course)
    values = random.normal(mean, sd) + 3 * (random.random(shape) < high)
    true = (1 - high) * special.ndtr((mean - 2) / sd) + high * special.ndtr((mean + 1) / sd)
    data = {"key": np.arange(files).repeat(length), "value": values[:, :-1].ravel()}
    keys = nextpatient.review(data, key="key", threshold=2, **settings).checks.keys
    chances = [
        key.forecast.p_exceed if settings else key.forecast.calibrated_p_exceed for key in keys
    ]
    wrong = np.abs(np.log2(chances / true[:, -1])) > 1
    trusted = np.array([key.trusts("chance") for key in keys])
    return Verdicts(wrong.mean(), (wrong & trusted).mean(), np.mean([bool(k.failed) for k in keys]))


def failing_share(report: Callable, settings: dict, length: int, keys: int, question: str) -> float:
    """The share of keys that fail a check whose question matches a pattern."""
    values = report(random.standard_normal((keys, length)))
    data = {"key": np.arange(keys).repeat(length), "value": values.ravel()}
    rows = nextpatient.check(data, key="key", **settings).to_pandas().dropna(subset="passed")
    return (~rows[rows.question.str.contains(question)].groupby("key").passed.all()).mean()


def rates(cases: dict, share_of_keys: float, question: str) -> dict[str, list[float]]:
    sizes = [(length, round(keys * share_of_keys)) for length, keys in KEYS_BY_LENGTH.items()]
    return {
        name: [failing_share(*case, *size, question) for size in sizes]
        for name, case in cases.items()
    }


def forecasts_in_numpy(y: np.ndarray, decay: float = 1.0) -> tuple[np.ndarray, ...]:
    """Centre, scale and df before each result from the third, with no prior."""
    y0 = y[:-1] - y[0]
    if decay == 1:
        n, total, squares = np.arange(1.0, len(y)), np.cumsum(y0), np.cumsum(y0 * y0)
    else:
        n, total, squares = signal.lfilter([1], [1, -decay], [np.ones(len(y0)), y0, y0 * y0])
    n, total, squares = n[1:], total[1:], squares[1:]
    mean = total / n
    return mean + y[0], np.sqrt((squares - total * mean) / (n - 1) * (1 + 1 / n)), n - 1


def log_scores(t: np.ndarray, scale: np.ndarray, df: np.ndarray) -> float:
    """Their sum, but for the terms that depend on df alone."""
    return -((df + 1) @ np.log1p(t * t / df)) / 2 - np.log(scale).sum()


def log_constants(df: np.ndarray) -> float:
    return -(special.betaln(df / 2, 0.5) + np.log(df) / 2).sum()


def check_in_numpy(y: np.ndarray, threshold: float) -> dict[str, tuple[float, float]]:
    """The same statistics and p-values, for exact results that are not rounded."""
    described = y[-MOST_SHAPED:]
    n, mean, sd = len(described), described.mean(), described.std(ddof=1)
    gaps, lowest, highest = described - mean, described.min(), described.max()
    sigma = sd * np.sqrt((n - 1) / random.chisquare(n - 1, 250))
    mu = mean + sigma / math.sqrt(n) * random.standard_normal(250)
    squares = gaps @ gaps
    skewness = math.sqrt(n) * (gaps * gaps) @ gaps / squares**1.5
    correlation = gaps[1:] @ gaps[:-1] / squares
    centre, scale, df = forecasts_in_numpy(y)
    t, over = (y[2:] - centre) / scale, y[2:] > threshold
    pit, chance = special.stdtr(df, t), special.stdtr(df, (centre - threshold) / scale)
    curve = np.bincount((pit[-n:] * 200).astype(int), minlength=200).cumsum()[:200] / len(pit[-n:])
    gap = np.abs(curve - np.arange(1, 201) / 200).max()
    outside = np.count_nonzero(np.abs(pit - 0.5) > 0.475)

    def binomial(count, trials, p):
        tails = special.bdtr(count, trials, p).mean(), special.bdtrc(count - 1, trials, p).mean()
        return 2 * min(tails)

    def extreme(z):
        return -np.expm1(n * special.log_ndtr(z)).mean()

    return {
        "minimum": (lowest, extreme((mu - lowest) / sigma)),
        "maximum": (highest, extreme((highest - mu) / sigma)),
        "sd": (sd, 2 * special.fdtr(n - 1, n - 1, 1)),
        "skewness": (skewness, 2 * special.ndtr(-abs(skewness) * math.sqrt(n / 6))),
        "lag-1 correlation": (correlation, 2 * special.ndtr(-abs(correlation) * math.sqrt(n))),
        "calibration": (gap, special.kolmogorov(gap * math.sqrt(n))),
        "coverage": (1 - outside / len(pit), binomial(outside, len(pit), 0.05)),
        "exceedances": (over.sum(), binomial(over.sum(), len(pit), chance.mean())),
        "scores": (log_scores(t, scale, df) + log_constants(df), np.square(chance - over).mean()),
    }


def fit_in_numpy(x: np.ndarray) -> tuple[float | None, int | None]:
    """The same search and margins, for one stream of exact results, with no test for drift."""
    logs, margin, merits, constants = np.log(x), 2 + 0.001 * len(x), {}, {}
    log_total = logs[3:].sum()

    def merit(power, half_life):
        if (power, half_life) not in merits:
            y = x if power is None else np.exp(power * logs) / power if power else logs
            forecasts = forecasts_in_numpy(y, 2 ** (-1 / half_life) if half_life else 1.0)
            centre, scale, df = (each[1:] for each in forecasts)
            if half_life not in constants:
                constants[half_life] = log_constants(df)
            score = log_scores((y[3:] - centre) / scale, scale, df) + constants[half_life]
            score += 0 if power is None else (power - 1) * log_total
            cost = {None: 0, 0: 1}.get(power, 2.25) + 1.5 * bool(half_life)
            merits[power, half_life] = score - margin * cost
        return merits[power, half_life]

    lives = [None, *(life for life in HALF_LIVES if 3 * life <= len(x))]
    half_life = None
    for _ in range(3):
        power = max((None, *POWERS), key=lambda power: merit(power, half_life))
        half_life = max(lives, key=lambda life: merit(power, life))
    return power, half_life


def by_key(keys: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(keys, kind="stable")
    return np.split(values[order], np.cumsum(np.bincount(keys))[:-1])


def peak_megabytes(run: Callable[[], object]) -> float:
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def timings(rows: int, key_count: int) -> Iterator[list[object]]:
    keys = random.integers(key_count, size=rows).astype(np.int16)
    values = random.lognormal(1, 0.3, rows)
    data = {"key": keys, "value": values} if key_count > 1 else values
    settings = {"key": "key"} if key_count > 1 else {}

    def streams():
        return by_key(keys, values) if key_count > 1 else [values]

    jobs = {
        "check": (
            lambda: nextpatient.check(data, threshold=5, **settings),
            lambda: [check_in_numpy(y, 5) for y in streams()],
        ),
        "fit": (
            lambda: nextpatient.fit(data, **settings),
            lambda: [fit_in_numpy(x) for x in streams()],
        ),
    }
    found, expected = jobs["check"][0]().to_pylist(), check_in_numpy(streams()[0], 5)
    shared = [row for row in found if row["check"] in expected and row["key"] in ("", "0")]
    assert np.allclose(  # `check` keeps each result's place in its forecast as a 32-bit float.
        [r["observed"] for r in shared], [expected[r["check"]][0] for r in shared], atol=1e-4
    )
    model = jobs["fit"][0]().keys[0].model
    power = {"none": None, "log": 0}.get(model.transform, model.transform)
    assert (power, model.half_life) == fit_in_numpy(streams()[0])
    for name, (ours, theirs) in jobs.items():
        times = race({"ours": ours, "theirs": theirs}, rounds=2)
        speed = times["theirs"] / times["ours"]
        memory = [peak_megabytes(run) for run in (ours, theirs)]
        sizes = f"{rows:,}", f"{key_count:,}"
        yield [f"`{name}`", *sizes, *times.values(), speed, verdict(speed >= 2), *memory]


def delays_by_hand(values: np.ndarray, biases: list[float]) -> list[float]:
    """The mean delay for each bias, from a saved updater at each of the same 200 points."""
    starts = np.linspace(500, len(values) - 1_000, 200).astype(int)
    updater = nextpatient.ConjugateNormalUpdater(monitor=True, columns=["alarm"])
    delays = np.full((len(starts), len(biases)), 1_000)
    for point, (previous, start) in enumerate(zip([0, *starts], starts, strict=False)):
        updater.update_batch(values[previous:start])
        state = updater.to_bytes()
        for place, bias in enumerate(biases):
            trial = nextpatient.ConjugateNormalUpdater.from_bytes(state)
            alarms = trial.update_batch(values[start : start + 1_000] + bias)["alarm"].is_valid()
            if len(raised := np.flatnonzero(alarms)):
                delays[point, place] = raised[0] + 1
    return list(delays.mean(axis=0))


def simulation(rows: int) -> list[object]:
    values, biases = random.normal(140, 3, rows), [-6, -3, -1.5, 1.5, 3, 6]
    jobs = {
        "ours": lambda: nextpatient.simulate(values, bias=biases)["mean"].to_pylist(),
        "theirs": lambda: delays_by_hand(values, [0, *biases]),
    }
    assert np.allclose(jobs["ours"](), jobs["theirs"]())
    times = race(jobs, rounds=2)
    speed = times["theirs"] / times["ours"]
    return [f"{rows:,}", *times.values(), speed, verdict(speed >= 2)]


def sections() -> Iterator[str]:
    lengths = [f"n = {length:,}" for length in KEYS_BY_LENGTH]
    weights = np.array(list(KEYS_BY_LENGTH.values()))
    rows = []
    for name, shares in rates(FROM_THE_MODEL, 1, "chance|interval").items():
        overall = np.average(shares, weights=weights)
        rows.append([name, *(f"{s:.1%}" for s in (*shares, overall)), verdict(overall <= 0.05)])
    yield (
        "### False failures of `check`\n\nThe share of keys whose chance or interval is not "
        f"trusted, on synthetic results from the model, with "
        f"{', '.join(map(str, weights))} keys of each length.\n\n"
        + table(["Results", *lengths, "All", "At most 5%"], rows)
    )
    power = rates(NOT_FROM_THE_MODEL, 0.5, "model|remark").items()
    yield (
        "### Power of `check`\n\nWith half as many keys, the share that fail some check of the "
        "Normal model, for results that do not follow it.\n\n"
        + table(["Results", *lengths], ([name, *(f"{s:.0%}" for s in row)] for name, row in power))
    )
    rows = []
    for name in CHANGES:
        both = [late_verdicts(name, 3_000, 300, **settings) for settings in ({}, VAGUE)]
        met = all(
            v.failed <= 0.05 if name == "Stable" else v.wrong_and_trusted <= 0.1 for v in both
        )
        rows.append([name, *(f"{share:.0%}" for each in both for share in each), verdict(met)])
    header = ["Out by 2x", "Out, and trusted", "Failed"]
    yield (
        "### Verdicts after a change\n\nShares of 300 synthetic files of 3,000 results, with a "
        "threshold 2 sd up. The final chance is held against the true one: first the calibrated "
        "chance, and then the Normal model's, where a vague prior makes that lead. At most 10% may "
        "be out and trusted, and at most 5% of stable files may fail.\n\n"
        + table(["Results", *header, *(f"Model: {h.lower()}" for h in header), "Target"], rows)
    )
    sizes = ((10_000, 1), (1_000_000, 1), (1_000_000, 1_000))
    header = ["Job", "Results", "Keys", "nextpatient (s)", "NumPy (s)", "Times faster", "2x"]
    yield (
        "### Time and memory of `check` and `fit`\n\nBeside NumPy and SciPy programs with the same "
        "statistics and the same search, which do not allow for rounding, limits or bad rows. "
        "Memory is the peak of NumPy's allocations. With a few thousand results a key or fewer, "
        "both programs mostly wait on Python's calls, and `check` makes more: it finds each key's "
        "rounding and latest change, and judges the calibrated forecast too. `fit` scores "
        "candidates with the updater, "
        "so it pays for setting one up, and for the Student-t's constant on every row, which the "
        "NumPy program reuses.\n\n"
        + table([*header, "MB", "NumPy's MB"], (row for size in sizes for row in timings(*size)))
    )
    yield (
        "### Time of `simulate`\n\nSix biases and no error, each at 200 points of a synthetic "
        "history. No other tool runs this monitor, so it is set beside a loop that restores a "
        "saved updater for each trial. Both give the same mean delays.\n\n"
        + table(
            ["Results", "`simulate` (s)", "Loop (s)", "Times faster", "2x"],
            map(simulation, (10_000, 1_000_000)),
        )
    )
