"""Luminosities and widths of Hα from a galaxy and its black hole: Ziparo et al. (2026), §2.1."""

import math

import numpy as np

from farm.cosmology import Cosmology
from farm.spectra.settings import Agn, Host, Virial

Values = np.ndarray | float

GRAVITY_KPC_KMS2_PER_MSUN = 4.300917e-6
CM_PER_MPC = 3.085_677_581_491_367e24


def sigma_dyn_kms(log_mstar: Values, host: Host) -> np.ndarray:
    """Eq. 2, M_dyn = K(n) K(q) σ² R_e / G, with the size relation of Allen et al. (2025)."""
    log_radius_kpc = host.size_log_kpc + host.size_slope * (log_mstar - host.size_log_pivot)
    factor = GRAVITY_KPC_KMS2_PER_MSUN * host.dynamical_mass_ratio / (host.k_sersic * host.k_axis_ratio)
    return np.sqrt(factor * 10.0 ** (log_mstar - log_radius_kpc))


def broad_luminosity(log_mbh: Values, eddington_ratio: Values, agn: Agn) -> Values:
    """Eq. 3, L_Hα = 5e42 (L_5100 / 1e44)^1.157 erg/s, with L_5100 a fixed part of λ L_Edd."""
    l5100 = agn.l5100_fraction * agn.eddington_luminosity * eddington_ratio * 10.0**log_mbh
    return agn.halpha_at_1e44 * (l5100 / 1e44) ** agn.halpha_slope


def virial_log_mbh(luminosity: Values, fwhm_kms: Values, agn: Virial) -> np.ndarray:
    """Eq. 4 (Reines et al. 2013), log M_BH = 6.6 + 0.47 log(L_Hα / 1e42) + 2.06 log(FWHM / 1000)."""
    return (
        agn.virial_log_mass
        + agn.virial_luminosity_slope * np.log10(luminosity / 1e42)
        + agn.virial_fwhm_slope * np.log10(fwhm_kms / 1e3)
    )


def broad_fwhm_kms(log_mbh: Values, luminosity: Values, agn: Agn) -> np.ndarray:
    """Eq. 4, solved for the width."""
    return 1e3 * 10.0 ** ((log_mbh - virial_log_mbh(luminosity, 1e3, agn)) / agn.virial_fwhm_slope)


def intrinsic_sigma(observed: Values, instrument: Values) -> np.ndarray:
    """A Gaussian's width with the instrument's removed in quadrature."""
    return np.sqrt(np.maximum((observed - instrument) * (observed + instrument), 0.0))


def luminosity_per_flux_cm2(z: Values, cosmology: Cosmology) -> np.ndarray:
    """4π D_L²."""
    return 4 * math.pi * (cosmology.distance_mpc(z) * CM_PER_MPC) ** 2
