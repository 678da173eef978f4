"""The one measurement of a host, for real images and mocks alike."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from farm.imaging.fit import fit_scene
from farm.imaging.observed.appraisal import Appraisal, appraise
from farm.imaging.observed.detection import Detection, judge
from farm.imaging.observed.host_form import form_error
from farm.imaging.observed.locate import distances
from farm.imaging.observed.observation import Observation
from farm.imaging.scene import QUASAR_AT_LIMIT, FitOptions, SceneFit
from farm.imaging.settings import HostSettings
from farm.inference.flag import Flags
from farm.inference.posterior import Posterior

#: A hostless quasar's flux is matched within this many FWHM.
_APERTURE_FWHM = 5.0
#: The least share of its light that a quasar keeps when its host takes some.
_LEAST_QUASAR = 0.05


@dataclass(frozen=True, eq=False)
class Measurement:
    """A host's posterior with every error allowed for, and the verdict on it.

    Attributes:
        fit: Positions are the stamp's, from 0. Without a detection the quasar's draws are the hostless fit's.
        appraisal: The noise, the neighbours and the PSF's error that it rests on.
        form_error: The share of the host's flux that was added to its error for its uncertain profile.
    """

    fit: SceneFit
    detection: Detection
    appraisal: Appraisal
    form_error: float = 0.0

    @property
    def detected(self) -> bool:
        """Whether the host passed every test."""
        return not self.detection.failed_tests


def measure(
    observation: Observation,
    settings: HostSettings,
    rng: np.random.Generator,
    options: FitOptions | None = None,
) -> Measurement:
    """Appraise, calibrate, sample and judge.

    Args:
        observation: The stamp and its PSF.
        settings: A fit's or a job's.
        rng: The same state gives the same bits.
        options: By default `settings.options()`; `settings.options(quasar=False)` fits a galaxy alone.
    """
    appraisal = appraise(observation, settings, options or settings.options(), rng).calibrated()
    return judged(fit_scene(appraisal.scene, appraisal.options, rng), appraisal, rng)


def judged(
    fit: SceneFit, appraisal: Appraisal, rng: np.random.Generator, is_known: bool = False
) -> Measurement:
    """The measurement that a fit of the appraised scene gives. `is_known` is as `judge` takes it."""
    detection = judge(fit, appraisal, is_known)
    if not detection.failed_tests:
        share = form_error(fit, appraisal)
        return Measurement(_with_form_error(fit, share, rng) if share else fit, detection, appraisal, share)
    if appraisal.options.quasar and fit.hostless.flux > 5 * fit.hostless.flux_error:
        fit = _with_hostless_quasar(fit, appraisal, rng)
    return Measurement(fit, detection, appraisal)


def _with_form_error(fit: SceneFit, share: float, rng: np.random.Generator) -> SceneFit:
    """Each draw moves a random amount of light from the quasar to the host."""
    host, quasar = (10 ** (-0.4 * fit.samples[name]) for name in ("host_mag", "quasar_mag"))
    normals = special.ndtri((rng.permutation(len(host)) + 0.5) / len(host))
    moved = host * np.expm1(share * normals)
    left = np.maximum(quasar - moved, _LEAST_QUASAR * quasar)
    draws = {"host_mag": -2.5 * np.log10(host + moved), "quasar_mag": -2.5 * np.log10(left)}
    return replace(fit, posterior=Posterior({**fit.samples, **draws}))


def _with_hostless_quasar(fit: SceneFit, appraisal: Appraisal, rng: np.random.Generator) -> SceneFit:
    """A host that is not there must not keep its share of the light."""
    point, scene, flux = fit.hostless, appraisal.scene, fit.hostless.flux
    if appraisal.psf_fraction:  # the fit then heeds the wings, but an error of the PSF keeps the light in all
        near = (
            distances(scene.image.shape, (point.x, point.y)) <= _APERTURE_FWHM * appraisal.placed.fwhm_pixels
        )
        near &= np.isfinite(scene.variance)
        flux *= max(np.sum(scene.image[near] - point.sky) / point.image[near].sum(), 0.5)
    normals = rng.standard_normal((3, len(fit.samples["host_mag"])))
    draws = {
        "quasar_mag": scene.zeropoint
        - 2.5 * np.log10(flux * np.exp(normals[0] * point.flux_error / point.flux)),
        "quasar_x": point.x + normals[1] * point.position_error,
        "quasar_y": point.y + normals[2] * point.position_error,
    }
    flags = Flags(flag for flag in fit.flags if flag != QUASAR_AT_LIMIT)
    return replace(fit, posterior=Posterior({**fit.samples, **draws}), flags=flags)
