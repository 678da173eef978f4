"""The error that comes from a host's not having the profile that is fitted.

An inexact PSF hides the host's middle, so the fit carries its profile inwards and gives any excess to the
quasar. Where the rest of the host is seen to depart from that profile, its middle is doubted too.
"""

import numpy as np

from farm.imaging.fit import host_influence
from farm.imaging.observed.appraisal import Appraisal
from farm.imaging.observed.locate import distances
from farm.imaging.scene import SceneFit

#: The light within one FWHM of the quasar is then uncertain by this share, as measured on real galaxies.
HIDDEN_SHARE = 0.6
#: The doubt grows from none to the whole between these gains in χ² from freeing the index.
#: A PSF that stars have not calibrated mimics more.
_INDEX_GAINS = {"calibrated": (1.5, 7.5), "allowance": (3.0, 15.0)}


def form_error(fit: SceneFit, appraisal: Appraisal) -> float:
    """As a share of the host's flux; 0 for an exact PSF, and for a host that looks like its model."""
    if not appraisal.psf_fraction:
        return 0.0
    doubt = (
        1.0
        if appraisal.noise.structure
        else np.interp(_index_gain(fit, appraisal), _INDEX_GAINS[appraisal.psf_error], (0, 1))
    )
    radii = distances(fit.host_image.shape, appraisal.placed.position)
    inside = np.clip(appraisal.placed.fwhm_pixels + 0.5 - radii, 0, 1)
    hidden = np.vdot(inside, fit.host_image) / appraisal.observation.flux(fit.best["host_mag"])
    quasar = appraisal.flux("quasar") / appraisal.flux("host")  # which is all that it can have taken
    return float(np.sqrt(doubt) * min(HIDDEN_SHARE * hidden, quasar))


def _index_gain(fit: SceneFit, appraisal: Appraisal) -> float:
    if appraisal.options.sersic_index == "free":
        return 0.0
    freed = appraisal.options.model_copy(update={"sersic_index": "free"})
    return host_influence(appraisal.scene, freed, fit.best).last_gain
