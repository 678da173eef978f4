"""Whether the image needs a quasar at all."""

from dataclasses import replace

import numpy as np

from farm.imaging.fit import best_fit
from farm.imaging.observed.measure import Measurement

#: A quasar has to gain this much in χ² over a galaxy of free index.
MIN_GAIN = 25.0
#: A galaxy that stood in for a quasar this much brighter than its host would itself be a point source.
_MOST_CONTRAST_MAG = 1.2


def galaxy_alone_fits(measurement: Measurement, rng: np.random.Generator) -> bool:
    """Whether a galaxy of free index, with no quasar, fits as well as the measurement's model.

    The host's own scatter about its profile counts as noise, or any real galaxy would need every parameter.
    """
    appraisal, fit = measurement.appraisal, measurement.fit
    if fit.best["host_mag"] - fit.best["quasar_mag"] > _MOST_CONTRAST_MAG:
        return False
    scene, chi2 = appraisal.scene, fit.chi2
    if structure := appraisal.noise.structure * appraisal.noise.correlation:
        scene = replace(scene, variance=scene.variance + (structure * fit.host_image) ** 2)
        chi2 = best_fit(scene, appraisal.options, rng).chi2
    alone = appraisal.options.model_copy(update={"quasar": False, "sersic_index": "free"})
    return best_fit(scene, alone, rng).chi2 - chi2 < MIN_GAIN
