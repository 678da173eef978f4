"""What dust and the intergalactic medium take from a galaxy's light. Wavelengths are rest-frame Å."""

import numpy as np


def calzetti(wavelength_aa: np.ndarray) -> np.ndarray:
    """Optical depth over that at 5500 Å: Calzetti et al. (2000), eq. 4, extended past both its ends."""
    x = 1e4 / wavelength_aa
    blue = -2.156 + x * (1.509 + x * (-0.198 + x * 0.011))
    red = -1.857 + 1.040 * x
    return np.maximum(1 + 2.659 / 4.05 * np.where(wavelength_aa < 6300, blue, red), 0)


def inverse_wavelength(wavelength_aa: np.ndarray) -> np.ndarray:
    """Optical depth over that at 5500 Å, for star particles: Berger et al., eqs. 1–2, with γ = −1."""
    return 5500 / wavelength_aa


def igm_transmission(wavelength_aa: np.ndarray, z: float, lyman_series: np.ndarray) -> np.ndarray:
    """Mean transmission above the Lyman limit: Inoue et al. (2014), eqs. 20–22.

    `lyman_series` is its Table 2: for each line its number, wavelength, three coefficients of the
    forest and two of damped systems. A line at Lyα itself is absorbed like the light just bluer.
    """
    transmission = np.ones(len(wavelength_aa))
    _, line_aa, *a = lyman_series.T
    blue = wavelength_aa <= line_aa[0]
    if not blue.any():
        return transmission
    # One plus the redshift at which each line absorbs each wavelength.
    x = wavelength_aa[blue, None] * (1 + z) / line_aa
    forest = np.where(x < 2.2, a[0] * x**1.2, np.where(x < 5.7, a[1] * x**3.7, a[2] * x**5.5))
    damped = np.where(x < 3, a[3] * x**2, a[4] * x**3)
    on_the_way = (x > 1) & (wavelength_aa[blue, None] <= line_aa)
    transmission[blue] = np.exp(-np.sum((forest + damped) * on_the_way, axis=1))
    return transmission
