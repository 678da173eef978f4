"""A host's corrected magnitude, in the form that downstream fitters take."""

import math
from dataclasses import dataclass
from typing import Any

from farm.errors import InputError
from farm.magnitude_posterior import MagnitudePosterior

#: Berger et al. §4.2.
CATEGORIES = {
    "A": "measurement confirmed",
    "B": "measurement biased",
    "C": "limit taken as a measurement",
    "D": "only a limit",
}


@dataclass(frozen=True)
class Correction:
    """One measurement and what the mocks make of it.

    Without a `posterior` there is no number, and `message` says what to run. In category D only
    `limit` may be quoted: the host is fainter than that.
    """

    name: str
    filter: str
    z: float
    measured: float
    measured_err: float
    is_limit: bool
    method: str
    galaxies: int
    posterior: MagnitudePosterior | None = None
    category: str = ""
    limit: float = math.nan
    scatter: float = math.nan
    message: str = ""

    @property
    def target(self) -> str:
        return f"{self.name} {self.filter}"

    @property
    def corrected(self) -> list[float]:
        """The posterior's 16th, 50th and 84th percentiles."""
        return self.posterior.quantiles().tolist() if self.posterior else [math.nan] * 3

    @property
    def offset(self) -> float:
        """Measured minus corrected: negative when the host was measured too bright."""
        return self.measured - self.corrected[1]

    def require_posterior(self) -> MagnitudePosterior:
        if self.posterior is None:
            raise InputError(f"{self.target}: {self.message}")
        return self.posterior

    def as_dict(self) -> dict[str, Any]:
        """Everything but the density, as JSON values."""
        names = "target measured measured_err is_limit corrected limit offset category scatter galaxies"
        return {name: getattr(self, name) for name in (*names.split(), "method")}
