"""The doubts that a stellar mass can carry."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri

from farm.inference.flag import Flag, Flags
from farm.inputs.tables.bands import Measurement
from farm.sed.bands import load_filter
from farm.sed.posterior import MassDraws
from farm.sed.settings import SedSettings

#: A band counts as on one side of the Balmer break if its rest-frame pivot is clear of this span.
BALMER_BREAK_AA = (3646.0, 4000.0)
#: A flux counts as a detection at this many times its error.
DETECTION_SIGMAS = 3.0
#: A 68% interval that is wider than this tells more of the priors than of the galaxy.
WIDEST_DEX = 1.2
#: A fit is poor if its best χ² is this unlikely, with a degree of freedom for each band.
POOR_FIT_CHANCE = 1e-3

UNCONSTRAINED = Flag("unconstrained", "the bands do not measure the mass; quote log_mstar_upper, as a limit")
NO_BLUE_DETECTION = Flag(
    "no_blue_detection", "none below the Balmer break, so age and dust rest on their priors"
)
NO_RED_DETECTION = Flag("no_red_detection", "none above the Balmer break, so old stars rest on the priors")
CATEGORY_D = Flag("category_d", "a band's correction gives only a limit")
PRIOR_LIMITED = Flag("prior_limited", "the posterior runs into an end of log_mass; widen that")
POOR_FIT = Flag(
    "poor_fit", "no model fits these bands; check them, the redshift and the quasar's subtraction"
)
FEW_SAMPLES = Flag("few_samples", "the sampler fell short of effective_samples; try another seed")
NOT_CORRECTED = Flag("not_corrected", "a band has no correction, so only log_mstar_measured is given")


def judge(draws: MassDraws, bands: Sequence[Measurement], z: float, settings: SedSettings) -> Flags:
    """The flags of one fit."""
    rest_aa = [load_filter(band.filter).pivot_aa / (1 + z) for band in bands if _is_detected(band)]
    # Berger et al., §4.3.1, take a mass with any of these as unconstrained.
    lacks = {
        NO_BLUE_DETECTION: not any(pivot < BALMER_BREAK_AA[0] for pivot in rest_aa),
        NO_RED_DETECTION: not any(pivot > BALMER_BREAK_AA[1] for pivot in rest_aa),
        CATEGORY_D: any(band.category == "D" for band in bands),
    }
    width_dex = np.ptp(draws.posterior.percentiles["log_mstar"])
    # For a Gaussian, this share in so thin a slice means a density of a quarter of the peak's.
    at_low, at_high = (
        np.mean(np.abs(draws.posterior["log_mstar_formed"] - end) < 0.1 * width_dex) > 0.02
        for end in settings.log_mass
    )
    by_posterior = at_low or width_dex > WIDEST_DEX
    return Flags.where(
        {
            UNCONSTRAINED: by_posterior if settings.unconstrained == "posterior" else any(lacks.values()),
            **lacks,
            # With nothing detected, the posterior reaches the low end wherever that is.
            PRIOR_LIMITED: at_high or (at_low and rest_aa),
            POOR_FIT: draws.chi2 > chdtri(len(bands), POOR_FIT_CHANCE),
            FEW_SAMPLES: draws.ess < settings.effective_samples,
        }
    )


def _is_detected(band: Measurement) -> bool:
    return not (band.is_limit or (band.is_flux and band.value < DETECTION_SIGMAS * band.err_lo))
