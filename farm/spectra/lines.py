"""The emission lines that the search knows, by their wavelengths in vacuum, Å."""

import math

import numpy as np

LIGHT_KMS = 299_792.458
FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))

HALPHA_ANGSTROM = 6564.61
OIII_ANGSTROM = 5008.24
#: For each fitted flux, its lines and their strengths. Atomic physics fixes a doublet's ratio.
MULTIPLETS = {
    "halpha": {HALPHA_ANGSTROM: 1.0},
    "nii": {6585.27: 1.0, 6549.86: 1 / 2.96},
    "sii_6718": {6718.29: 1.0},
    "sii_6733": {6732.67: 1.0},
    "hei": {6679.99: 1.0},
    "oi": {6302.05: 1.0, 6365.54: 1 / 3.1},
    "oiii": {OIII_ANGSTROM: 1.0, 4960.30: 1 / 2.98},
}
#: Lines that may be broad, and others that are not fitted. Noise is measured away from all of them.
PERMITTED_ANGSTROM = (
    *(1215.7, 1549.5, 1908.7, 2799.1, 4102.9, 4341.7, 4862.7, 5877.3, HALPHA_ANGSTROM),
    *(10052.1, 10833.3, 10941.1, 12821.6, 18756.1),
)
OTHER_ANGSTROM = (
    *(3727.1, 3729.9, 3869.9, 3890.2, 3968.6, 4364.4, 4472.7, 4687.0, 5893.0, 7067.2, 7137.8, 7322.0),
    *(7332.2, 8448.8, 9071.1, 9533.2),
)


def velocity_kms(rest_angstrom: np.ndarray | float) -> np.ndarray:
    """Rest wavelengths on the search's axis, c (λ / λ_Hα − 1)."""
    return LIGHT_KMS * (np.asarray(rest_angstrom) / HALPHA_ANGSTROM - 1)


def angstrom_per_kms(z: float) -> float:
    """The observed length of one km/s on that axis."""
    return HALPHA_ANGSTROM * (1 + z) / LIGHT_KMS
