"""A log-linear M_BH–M★ relation, and the published ones. Light to import."""

import csv
import math
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from numpy.typing import ArrayLike

#: log M★ at which `norm` is quoted and sampled.
PIVOT = 9.0


@dataclass(frozen=True)
class Relation:
    """log M_BH = norm + slope (log M★ − 9), with a vertical Gaussian `scatter` in dex (Li eq. 3).

    Figures name it by `label` and draw it in `colour`.
    """

    slope: float
    norm: float
    scatter: float
    label: str = ""
    colour: str = "C0"

    @property
    def intercept(self) -> float:
        """log M_BH at log M★ = 0."""
        return self.norm - self.slope * PIVOT

    @property
    def scatter_orthogonal(self) -> float:
        """The scatter across the relation, dex."""
        return self.scatter / math.hypot(1, self.slope)

    def log_mbh(self, log_mstar: ArrayLike) -> np.ndarray:
        """The mean log M_BH at each log M★, both in M☉."""
        return self.norm + self.slope * (np.asarray(log_mstar) - PIVOT)


def bundled_rows(name: str) -> list[dict[str, str]]:
    """The rows of one of our own tables of published numbers."""
    lines = (files("farm.data") / name).read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))


#: By name. `scatter` is NaN where none is known.
PUBLISHED = {
    row["name"]: Relation(
        slope=float(row["slope"]),
        norm=float(row["norm"]) + float(row["slope"]) * (PIVOT - float(row["log_pivot"])),
        scatter=float(row["scatter"] or "nan"),
        label=row["label"],
        colour=row["colour"],
    )
    for row in bundled_rows("published_relations.csv")
}
#: The ones that figures show for comparison.
DRAWN = tuple(PUBLISHED[name] for name in ("kh13-bulge", "rv15", "g20", "p23"))
