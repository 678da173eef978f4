"""Plants a grid of broad lines in one spectrum, skipping those whose verdict is certain.

A line too faint to matter is not planted at all. Of any other, realization 0 is planted first, and stands for
the rest if it lies far from every threshold of every preset.
"""

import math
from collections.abc import Mapping

import numpy as np

from farm.job import Arrays, Variable
from farm.spectra.census.settings import RULES
from farm.spectra.lines import FWHM_PER_SIGMA
from farm.spectra.planting import Backdrop, LineShape, add_broad_lines
from farm.spectra.rule import MEASURED
from farm.spectra.search.procedure import HOPELESS_DELTA_BIC, TOO_NARROW

SKIPPED = Variable("skipped", "1", "not planted, because the verdict is certain under every preset", "bool")
#: Under this S/N a line is found no more often than none is. The most lenient preset needs over 4.
FAINT_SNR = 1.75
#: Noise moves a ΔBIC or an outflow's margin by twice its root, so these are 4σ from any threshold.
_SURE_DELTA_BIC, _SURE_MARGIN = 100.0, 50.0
#: A fitted width or luminosity is surely on its side of a cut if their ratio is over 1 + this / (S/N).
_SURE_RATIO = 7.0
#: And a centre within its limits if the FWHM is under this times the S/N.
_SURE_CENTRE_KMS = 300.0
#: From this S/N, a narrow line that leaves no trace of a broad one never will.
_GLARING_SNR = 100.0

#: Sensitivity is that to a line of this FWHM, beside narrow ones of these.
TYPICAL_FWHM_KMS, _NARROW_FWHMS_KMS = 2000.0, (150.0, 500.0)


def sensitivity(backdrop: Backdrop) -> float:
    """The S/N of a typical broad line of 1 erg/s. Only errors and resolution enter, and no detection can."""
    snr = _snr_per_luminosity(backdrop, np.array([TYPICAL_FWHM_KMS]), "gaussian", _NARROW_FWHMS_KMS)[0]
    return float(snr) / math.sqrt(1 + 2 * backdrop.noise_correlation)


def plant_grid(
    backdrop: Backdrop,
    luminosity: np.ndarray,
    fwhm_kms: np.ndarray,
    node: np.ndarray,
    seeds: np.ndarray,
    first_seeds: np.ndarray,
    shape: LineShape,
) -> Arrays:
    """The `MEASURED` variables and `skipped`, for cells of one spectrum. A faint line's measurements are NaN.

    Args:
        backdrop: The spectrum.
        luminosity: That of each grid point, erg/s.
        fwhm_kms: The width of each grid point.
        node: The grid point of each cell.
        seeds: The seed of each cell.
        first_seeds: The seed of each grid point's realization 0.
        shape: The lines' profile.
    """
    widths, which = np.unique(fwhm_kms, return_inverse=True)
    snr = luminosity * _snr_per_luminosity(backdrop, widths, shape)[which]
    tried = snr >= FAINT_SNR
    first = {variable.name: variable.pending(snr.shape) for variable in MEASURED}
    for name, values in backdrop.plant(first_seeds[tried], luminosity[tried], fwhm_kms[tried], shape).items():
        first[name][tried] = values
    doubtful = tried & ~_surely_found(first)
    if shape == "gaussian":  # exponential wings can pass for a broad line however narrow the core is
        doubtful &= ~_surely_narrow(first, backdrop, snr, fwhm_kms)

    measured = {name: values[node] for name, values in first.items()}
    is_first = seeds == first_seeds[node]
    more = np.flatnonzero(doubtful[node] & ~is_first)
    for name, values in backdrop.plant(
        seeds[more], luminosity[node[more]], fwhm_kms[node[more]], shape
    ).items():
        measured[name][more] = values
    return measured | {SKIPPED.name: ~doubtful[node] & ~(tried[node] & is_first)}


def _surely_found(measured: Mapping[str, np.ndarray]) -> np.ndarray:
    """The search is sure of the line, and of the side of each cut in width and luminosity that it lies on."""
    snr, fwhm_kms = measured["broad_snr"], measured["broad_fwhm_fit_kms"]
    sure = (measured["masked_delta_bic"] > _SURE_DELTA_BIC) & (measured["outflow_margin"] > _SURE_MARGIN)
    sure &= (measured["at_limit"] == 0) & (fwhm_kms < _SURE_CENTRE_KMS * snr)
    cuts = {(rule.min_fwhm_kms, "broad_fwhm_fit_kms") for rule in RULES}
    cuts |= {(rule.min_luminosity, "broad_luminosity_fit") for rule in RULES}
    for cut, name in cuts:
        sure &= snr * np.abs(measured[name] - cut) > _SURE_RATIO * cut
    return sure


def _surely_narrow(
    measured: Mapping[str, np.ndarray], backdrop: Backdrop, snr: np.ndarray, fwhm_kms: np.ndarray
) -> np.ndarray:
    """The line is bright, and plainly narrower than anything that the search calls broad."""
    channels = backdrop.channels
    least_kms = FWHM_PER_SIGMA * math.sqrt(
        channels.narrow_sigmas_kms[1] ** 2 - channels.resolution.sigma_kms**2
    )
    pinned = measured["at_limit"] == TOO_NARROW
    pinned &= measured["broad_snr"] * (least_kms - fwhm_kms) > _SURE_RATIO * least_kms
    absorbed = (measured["delta_bic"] < HOPELESS_DELTA_BIC) & (snr > _GLARING_SNR) & (fwhm_kms < least_kms)
    return pinned | absorbed


def _snr_per_luminosity(
    backdrop: Backdrop, fwhm_kms: np.ndarray, shape: LineShape, beside_kms: tuple[float, ...] = ()
) -> np.ndarray:
    """The matched filter's S/N for 1 erg/s at each width, beside a continuum and these other lines."""
    channels = backdrop.channels
    widths = np.append(fwhm_kms, beside_kms)
    lines = np.zeros((len(widths), len(channels.needed)))
    add_broad_lines(lines, channels, 1 / backdrop.luminosity_per_flux, 0.0, widths, shape)
    used = channels.halpha[np.isfinite(channels.error[channels.halpha])]
    weight = 1 / (backdrop.noise_scale * channels.error[used])
    lines = lines[:, np.searchsorted(channels.needed, used)] * weight
    others = np.vstack([weight, weight * channels.velocity_kms[used], lines[len(fwhm_kms) :]])
    basis = np.linalg.qr(others.T).Q
    # One line at a time, since a product of matrices rounds each row by its place among the others.
    return np.array([np.linalg.norm(line - basis @ (line @ basis)) for line in lines[: len(fwhm_kms)]])
