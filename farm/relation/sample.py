"""The galaxies that a relation is fitted to, as plain arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Sample:
    """Observed values, a row for each galaxy. Masses are log M☉, and errors are in dex.

    Attributes:
        log_mstar: With `mstar_errors` over (row, [below, above]), and `mstar_is_limit` for upper limits.
        log_mbh: The same for the black hole. A virial mass's errors include the virial scatter.
        detected: False for a galaxy that was searched and shows no AGN; its `log_mbh` means nothing.
        z: The redshift.
        noise: The depth of the spectrum, for a broad-line store; NaN where it is unknown.
        log_luminosity: Of broad Hα, erg/s; NaN where `log_mbh` stands alone. Elsewhere `log_mbh` is the
            line's virial mass, and `line_errors` are those of log L and log FWHM.
        depth_class: Which of a `LineSelection`'s classes applies.
        false_positive: The chance of a detection without an AGN. `false_density` is how such detections
            are spread over the Eddington and virial masses, per dex², at the row's own.
    """

    log_mstar: np.ndarray
    mstar_errors: np.ndarray
    mstar_is_limit: np.ndarray
    log_mbh: np.ndarray
    mbh_errors: np.ndarray
    mbh_is_limit: np.ndarray
    detected: np.ndarray
    z: np.ndarray
    noise: np.ndarray
    log_luminosity: np.ndarray
    line_errors: np.ndarray
    depth_class: np.ndarray
    false_positive: np.ndarray
    false_density: np.ndarray

    @classmethod
    def of(cls, log_mstar: np.ndarray, **columns: ArrayLike) -> Self:
        """From the columns that are known, which may be numbers. By default every row is a detection."""
        blank: dict[str, ArrayLike] = {"detected": True, "depth_class": 0}
        blank |= dict.fromkeys(("mstar_is_limit", "mbh_is_limit"), False)
        blank |= dict.fromkeys(("mstar_errors", "mbh_errors", "line_errors"), 0.0)
        blank |= dict.fromkeys(("z", "false_positive", "false_density"), 0.0)
        blank |= dict.fromkeys(("log_mbh", "noise", "log_luminosity"), np.nan)
        rows = len(log_mstar)
        filled = {
            name: np.broadcast_to(values, (rows, 2) if name.endswith("errors") else rows)
            for name, values in (blank | columns).items()
        }
        return cls(log_mstar=log_mstar, **filled)

    def __len__(self) -> int:
        return len(self.log_mstar)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})

    @property
    def detections(self) -> Self:
        """The rows with an AGN."""
        return self[self.detected]

    @property
    def has_line(self) -> np.ndarray:
        """Which rows have a measured luminosity and width."""
        return ~np.isnan(self.log_luminosity)


def joined(samples: list[Sample]) -> Sample:
    """The rows of several samples, end to end."""
    return Sample(**{name: np.concatenate([vars(one)[name] for one in samples]) for name in vars(samples[0])})
