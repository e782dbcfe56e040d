"""The calibrated forecast of one stream at any limit or level, and its upkeep between results.

Nothing here runs for each row, so it is plain Python. The terms are those of `calibration`.
"""

import math
from dataclasses import dataclass

import numpy as np

from nextpatient.model import calibration, ranks
from nextpatient.model.calibration import FEW, TABLE
from nextpatient.model.scale import to_model
from nextpatient.model.types import EXACT, Record


@dataclass
class CalibratedDistribution:
    """One stream's calibration records, with the `centre` and `scale` of its model's forecast.

    `table` is None while the stream has no more than `FEW` results.
    """

    counts: Record
    table: Record | None
    settings: Record
    centre: float
    scale: float

    @np.errstate(all="ignore")
    def chance(self, side: float, limit: float, model_chance: float) -> float:
        """The chance of a result beyond a limit. At a threshold it is that of the column."""
        table, power = self._whole_table(), self.settings["power"]
        name, count = ("upper_limit", "above") if side > 0.0 else ("lower_limit", "below")
        beyond = self._weight_beyond(table, side, limit)
        beyond = _pinned(beyond, -side * limit, -side * self.settings[name], self.counts[count])
        y = to_model(np.float64(limit), power)
        y = limit if math.isinf(limit) else -math.inf if math.isnan(y) else y
        z = side * (y - self.centre) / self.scale
        weight = self.counts["weight"]
        return float(calibration.chance(limit, model_chance, z, beyond, weight, table["trust"]))

    @np.errstate(all="ignore")
    def quantile(
        self, share: float, model_quantile: float, df: float, columns: tuple[float, float, float]
    ) -> float:
        """The value with this share of results below it.

        It passes through `columns`, the calibrated lower end, median and upper end.
        """
        least, most = -math.inf, math.inf
        if self.table is not None:
            least, most = calibration.band(self.table, share)
        least = max(least, calibration.floor(self.counts, share, df))
        value = calibration.quantile(model_quantile, least, most)
        for which, column in enumerate(columns):
            known = calibration.share_of(which, self.settings["level"])
            value = _pinned(value, round(share, 12), round(known, 12), column)
        return float(value)

    @np.errstate(all="ignore")
    def recount(self, above: bool, below: bool) -> None:
        """Follow a change of settings, and estimate the count beyond each threshold that moved."""
        table = self._whole_table()
        if above:
            self.counts["above"] = self._weight_beyond(table, 1.0, self.settings["upper_limit"])
        if below:
            limit = self.settings["lower_limit"]
            self.counts["below"] = self._weight_beyond(table, -1.0, limit)
        self._refresh()

    @np.errstate(all="ignore")
    def merge(self, later: "CalibratedDistribution") -> None:
        """Add the results of another stream, as if they had come after this one's.

        This one must have the merged model's forecast, and a table if the two together need one.
        """
        counts, count, added = self.counts, int(self.counts["count"]), int(later.counts["count"])
        decay = float(self.settings["decay"]) ** added
        if self.table is None:
            counts["first"][count : count + added] = later.counts["first"][:added]
        else:
            if count <= FEW:
                calibration.rank_first_results(self.table, counts, self.settings)
            ranks.merge_ranks(self.table["ranks"], later._whole_table()["ranks"], decay)
        for name in ("weight", "above", "below", "negative"):
            counts[name] = counts[name] * decay + later.counts[name]
        counts["count"] += added
        self._refresh()

    def _refresh(self) -> None:
        if self.table is not None:
            calibration.refresh(self.table, self.counts, self.settings, self.centre, self.scale)

    def _whole_table(self) -> Record:
        """The stream's table, or a passing one of its first results."""
        if self.table is not None:
            return self.table
        [table] = np.zeros(1, TABLE)
        calibration.rank_first_results(table, self.counts, self.settings)
        table["trust"] = calibration.early_trust(self.counts)
        return table

    def _weight_beyond(self, table: Record, side: float, limit: float) -> float:
        """How many results lie strictly beyond a limit, by the table."""
        order, normal = table["ranks"], (self.centre, self.scale, self.settings["power"])
        keys = order["edges"][: ranks.edge_count(order)].tolist()
        if not keys or math.isnan(limit):
            return 0.0
        values = np.array([ranks.reported_value(key) for key in keys])
        kinds = np.array([ranks.kind_of(key) for key in keys])
        edges = np.array(
            [
                calibration.share_beyond(side, limit, value, kind, normal)
                for value, kind in zip(values, kinds, strict=True)
            ]
        )
        # The results within a cell are spread evenly between its edges, before they are rounded.
        # Where an edge is censored or the two are equal, each edge stands for half of them.
        border = ranks.rounding_border(limit, side, max(map(ranks.decimal_power, keys)))
        along = np.clip((border - values[:-1]) / np.diff(values), 0.0, 1.0)
        even = (kinds[:-1] == EXACT) & (kinds[1:] == EXACT) & (np.diff(values) > 0.0)
        cells = np.where(even, 1.0 - along if side > 0.0 else along, 0.5 * (edges[:-1] + edges[1:]))

        # An edge stands for itself, and the outermost also for the few results beyond them.
        widths = np.diff(order["ranks"][: len(keys) + 1]).astype(float)
        own = np.minimum(widths, order["unit"])
        own[0] = widths[0]
        own[-1] += order["ranks"][-1] - widths.sum()
        inside = np.maximum(widths[1:] - order["unit"], 0.0)
        share = math.fsum([*own * edges, *inside * cells]) / order["ranks"][-1]
        return float(self.counts["weight"] * min(share, 1.0))


def _pinned(value: float, at: float, known_at: float, known: float) -> float:
    """A rising function's value, made to pass through a known point without ceasing to rise."""
    if at == known_at:
        return known
    return max(value, known) if at > known_at else min(value, known) if at < known_at else value
