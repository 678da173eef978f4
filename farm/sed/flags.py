"""The doubts that a stellar mass can carry."""

from farm.inference.flag import Flag

UNCONSTRAINED = Flag("unconstrained", "quote only log_mstar_upper, as an upper limit")
NO_BLUE_DETECTION = Flag("no_blue_detection", "no band is detected blueward of the Balmer break")
NO_RED_DETECTION = Flag("no_red_detection", "no band is detected redward of the Balmer break")
CATEGORY_D = Flag("category_d", "a band's correction gives only a limit")
PRIOR_LIMITED = Flag("prior_limited", "the posterior runs into an end of log_mass; widen that")
POOR_FIT = Flag(
    "poor_fit", "no model fits these bands; check them, the redshift and the quasar's subtraction"
)
FEW_SAMPLES = Flag("few_samples", "the sampler fell short of effective_samples; try another seed")
NOT_CORRECTED = Flag("not_corrected", "a band has no correction, so only log_mstar_measured is given")
