"""Cuts on luminosity and line width, and the share of each true mass that passes them in Li's model."""

import math

import numpy as np
from pydantic import Field
from scipy.special import log_ndtr, ndtri_exp

from farm.relation.agn import LOG_EDDINGTON, VIRIAL_WIDTH_SLOPE, Activity, eddington_mass
from farm.settings import Settings

#: The scatter of log FWHM about the virial value in Li §4, and the default virial scatter in log M_BH.
LI_WIDTH_SCATTER, VIRIAL_SCATTER = 0.14, 0.35
_LUMINOSITY_NODES = 160


class Cuts(Settings):
    """Limits that an AGN has to pass. One that is not given does not apply."""

    log_lbol: float | None = Field(None, ge=38, le=49, description="Least log bolometric luminosity, erg/s")
    log_luminosity: float | None = Field(None, ge=36, le=47, description="Least log L of broad Hα, erg/s")
    fwhm_kms: float | None = Field(None, ge=0, le=10_000, description="Least FWHM of the broad line, km/s")
    log_mbh: float | None = Field(None, ge=0, le=11, description="Least true log M_BH")
    eddington_mean: float = Field(-1.0, ge=-4, le=2, description="Mean log Eddington ratio, or its prior's")
    eddington_scatter: float = Field(
        0.4, ge=0.1, le=2, description="Its Gaussian scatter in dex, or its prior's"
    )
    width_scatter: float | None = Field(
        None,
        ge=0.03,
        le=1,
        description="Scatter of log FWHM. Unset, Li's 0.14; for virial masses, 0.17 (0.35 dex in mass)",
    )

    @property
    def label(self) -> str:
        """The limits in words; empty if there are none."""
        limits = {
            "log L_bol > {:g}": self.log_lbol,
            "log L_Halpha > {:g}": self.log_luminosity,
            "FWHM > {:g} km/s": self.fwhm_kms or None,
            "log M_BH > {:g}": self.log_mbh,
        }
        return ", ".join(text.format(limit) for text, limit in limits.items() if limit is not None)

    @property
    def least_log_lbol(self) -> float | None:
        """The stricter of the two limits on luminosity, as a bolometric one."""
        if self.log_luminosity is None:
            return self.log_lbol
        return max(float(eddington_mass(self.log_luminosity)) + LOG_EDDINGTON, self.log_lbol or 0.0)

    @property
    def activity(self) -> Activity:
        """The centres of the nuisance parameters' priors."""
        virial = VIRIAL_WIDTH_SLOPE * self.width_scatter if self.width_scatter else VIRIAL_SCATTER
        return Activity(virial, self.eddington_mean, self.eddington_scatter)

    @property
    def _width_scatter(self) -> float:
        return self.width_scatter or LI_WIDTH_SCATTER

    def passing(self, log_mbh: np.ndarray) -> np.ndarray:
        """The fraction that passes the luminosity and width cuts at each mass (Li eq. 5)."""
        return self._luminosities(log_mbh)[2].sum(axis=1)

    def draw(self, log_mbh: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """log L_bol and FWHM in km/s of AGN of these masses, given that they pass the cuts."""
        log_lbol = np.empty_like(log_mbh)
        for start in range(0, len(log_mbh), 4096):
            part = slice(start, start + 4096)
            first, step, probability = self._luminosities(log_mbh[part])
            cumulative = probability.cumsum(axis=1)
            cell = (cumulative < rng.random((len(first), 1)) * cumulative[:, -1:]).sum(axis=1)
            log_lbol[part] = first + step * (cell + rng.random(len(first)))
        log_tail = self._log_wide_enough(log_mbh, log_lbol) + np.log1p(-rng.random(len(log_mbh)))
        return log_lbol, 10 ** (_log_fwhm(log_mbh, log_lbol) - self._width_scatter * ndtri_exp(log_tail))

    def _luminosities(self, log_mbh: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Cells of log L_bol above the limit: first edge, width, and the chance to lie in each and pass."""
        mean, scatter = log_mbh + LOG_EDDINGTON + self.eddington_mean, self.eddington_scatter
        first = np.maximum(mean - 9 * scatter, self.least_log_lbol or -np.inf)
        # Far above the mean, the tail is confined to a thin layer over the limit.
        excess = np.maximum(first - mean, 0)
        step = (mean + np.hypot(excess, 5.5 * scatter) - first) / _LUMINOSITY_NODES
        log_lbol = first[:, None] + step[:, None] * (np.arange(_LUMINOSITY_NODES) + 0.5)
        exponent = -0.5 * ((log_lbol - mean[:, None]) / scatter) ** 2
        exponent += self._log_wide_enough(log_mbh[:, None], log_lbol)
        return first, step, np.exp(np.maximum(exponent, -650)) * step[:, None] / (scatter * math.tau**0.5)

    def _log_wide_enough(self, log_mbh: np.ndarray, log_lbol: np.ndarray) -> np.ndarray:
        if not self.fwhm_kms:
            return np.zeros_like(log_lbol)
        return log_ndtr((_log_fwhm(log_mbh, log_lbol) - math.log10(self.fwhm_kms)) / self._width_scatter)


def _log_fwhm(log_mbh: np.ndarray, log_lbol: np.ndarray) -> np.ndarray:
    """The virial line width (Li eq. 1)."""
    return 0.5 * log_mbh - 0.25 * log_lbol + 10.8
