"""A host's corrected magnitude, in the form that downstream fitters take."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from farm.errors import InputError
from farm.inference.result import Result
from farm.magnitude_posterior import MagnitudePosterior
from farm.text import interval

#: Berger et al. §4.2.
CATEGORIES = {
    "A": "measurement confirmed",
    "B": "measurement not confirmed",
    "C": "limit taken as a measurement",
    "D": "only a limit",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Correction(Result):
    """One measurement and what the mocks make of it.

    Attributes:
        name: The quasar's; with `filter` it makes the `target`, which is at redshift `z`.
        measured: The AB magnitude that was corrected, with `measured_err`, or a limit if `is_limit`.
        method: "default" or "paper".
        galaxies: How many mocks it rests on.
        posterior: Of the true magnitude. Without one there is no number, and `message` says what to run.
        category: One of `CATEGORIES`. In D only `limit` may be quoted: the host is fainter than that.
        doubt: In category B, why the measurement is not confirmed.
        scatter: Of the mocks that come out at the measured magnitude, mag.
    """

    name: str
    filter: str
    z: float
    measured: float
    measured_err: float
    is_limit: bool
    method: str
    galaxies: int
    posterior: MagnitudePosterior | None = field(default=None, repr=False)
    category: str = ""
    doubt: str = ""
    limit: float = math.nan
    scatter: float = math.nan
    message: str = ""

    @property
    def target(self) -> str:
        """The name and the filter."""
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
        """The posterior, or an `InputError` that says why there is none."""
        if self.posterior is None:
            raise InputError(f"{self.target}: {self.message}")
        return self.posterior

    def summary(self) -> dict[str, Any]:
        """What `--json` prints: everything but the density."""
        return {"target": self.target, "corrected": self.corrected, "offset": self.offset} | super().summary()

    def answer(self) -> str:
        if self.posterior is None:
            return f"{self.target} cannot be corrected: {self.message}."
        if self.category == "D":
            return f"The host of {self.target} is fainter than {self.limit:.2f} mag."
        return f"The host of {self.target} has a corrected magnitude of {interval(self.corrected)}."

    def details(self) -> Iterator[tuple[str, str]]:
        if math.isnan(self.measured):
            return
        if self.is_limit:
            yield "measured", f"fainter than {self.measured:.5g}"
        else:
            yield "measured", f"{self.measured:.5g} ± {self.measured_err:.3g}"
        if self.posterior is None:
            return
        if self.category != "D":
            yield "offset", f"{self.offset:+.2f}"
        yield "category", f"{self.category} ({CATEGORIES[self.category]})"
        if self.doubt:
            yield "because", self.doubt
        scatter = "" if math.isnan(self.scatter) else f", which scatter by {self.scatter:.2g} mag"
        yield "mocks", f"{self.galaxies}{scatter}; {self.method} method"
