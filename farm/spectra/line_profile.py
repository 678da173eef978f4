"""Fits of Hα, [N II] and a linear continuum to a real spectrum, with lmfit.

lmfit moves the centres and widths. At each step the continuum and the lines' fluxes, which may not be
negative, are solved exactly. Velocities and widths are in km/s, and widths include the instrument's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import lmfit
import numpy as np
from scipy.optimize import nnls

from farm.spectra.detection import delta_bic
from farm.spectra.settings import LIGHT_KMS

#: Vacuum wavelengths, Å.
HALPHA = 6564.61
_NII, _NII_RATIO = (6585.27, 6549.86), 2.96
#: [N II] λ6585 over narrow Hα. Without a limit, [N II] could stand in for Hα altogether.
_MAX_NII = 3.0
_REFINED_STARTS = 8
#: NIRSpec's tabulated R is for a filled slit. A point source's can be about twice that.
_MOST_SHARPENING = 2.0
#: 3σ for one parameter.
_SHARPER_DELTA_CHI2 = 9.0

#: A centre and a σ for the narrow line, then for any broad one.
Shape = Sequence[float]


@dataclass(frozen=True)
class Profile:
    """A fitted model. `fluxes` are the weights of `Window.basis`; the last is that of the widest line."""

    shape: tuple[float, ...]
    fluxes: np.ndarray
    chi2: float
    with_nii: bool = True


@dataclass(frozen=True)
class Window:
    """The channels to fit, and the limits of each Gaussian."""

    velocity: np.ndarray
    flux: np.ndarray
    error: np.ndarray
    min_sigma: float
    max_sigma: float
    max_offset: float

    def basis(self, shape: Shape, with_nii: bool = True) -> np.ndarray:
        """Rows with Hα of unit area: narrow with the most [N II], narrow without it, and any broad."""
        rows = [self._gaussian(*shape[at : at + 2]) for at in range(0, len(shape), 2)]
        if with_nii:
            centre, sigma = shape[:2]
            strong, weak = (
                self._gaussian((LIGHT_KMS + centre) * wave / HALPHA - LIGHT_KMS, sigma) for wave in _NII
            )
            rows.insert(0, rows[0] + _MAX_NII * (strong + weak / _NII_RATIO))
        return np.array(rows)

    def lines(self, profile: Profile) -> np.ndarray:
        return profile.fluxes @ self.basis(profile.shape, profile.with_nii)

    def model(self, profile: Profile) -> np.ndarray:
        """The lines on their continuum."""
        return self.flux - self.error * self._without_continuum(self.flux - self.lines(profile))

    def without(self, channel: int) -> "Window":
        velocity, flux, error = np.delete([self.velocity, self.flux, self.error], channel, axis=1)
        return replace(self, velocity=velocity, flux=flux, error=error)

    def fit_host(self, sigma: float) -> Profile:
        """One line as wide as the host's. Its centre is free, since a redshift is never exact."""
        return self._best([[(centre, sigma) for centre in self._centres(sigma)]], fixed_width=True)

    def fit_single(self, with_nii: bool = True) -> Profile:
        starts = [[(centre, sigma) for centre in self._centres(sigma)] for sigma in self._sigmas]
        return self._best(starts, with_nii)

    def fit_double(self, single: Profile) -> Profile:
        """From the single line as either component, and from pairs of widths that owe nothing to it."""
        starts: list[list[Shape]] = []
        for sigma in self._sigmas:
            others = [(centre, sigma) for centre in self._centres(sigma)]
            starts.append(
                [(*o, *single.shape) if sigma < single.shape[1] else (*single.shape, *o) for o in others]
            )
            starts.append(
                [(*other, 0.0, wide) for other in others for wide in self._sigmas[::2] if wide > sigma]
            )
        unchanged = self._solve((*single.shape, *single.shape), True)[0]
        return min(self._best([group for group in starts if group]), unchanged, key=lambda fit: fit.chi2)

    def sharpened(self, single: Profile, double: Profile) -> "Window | None":
        """This window at the narrow line's own width, if that is significantly under the instrument's.

        A model that is held wider than the line overshoots its flanks, and so hides a broad line there.
        """
        finer, fit = (
            replace(self, min_sigma=self.min_sigma / _MOST_SHARPENING),
            self._preferred(single, double),
        )
        if fit.chi2 - finer._refine(fit, fixed_width=False).chi2 < _SHARPER_DELTA_CHI2:
            return None
        single = finer.fit_single()
        sigma = finer._preferred(single, finer.fit_double(single)).shape[1]
        return replace(self, min_sigma=sigma) if sigma < self.min_sigma else None

    def covariance(self, profile: Profile) -> np.ndarray:
        """Of the widest line's σ and flux, with all that is not on a limit free to vary."""
        shape, slopes = np.array(profile.shape), []
        for at, value in enumerate(shape):
            low, high = (self.min_sigma, self.max_sigma) if at % 2 else (-self.max_offset, self.max_offset)
            if at == len(shape) - 1 or min(value - low, high - value) > 1e-3 * (
                high if not at % 2 else value
            ):
                step = np.eye(len(shape))[at] * 1e-3 * self.min_sigma
                change = self.basis(list(shape + step), profile.with_nii) - self.basis(
                    list(shape - step), profile.with_nii
                )
                slopes.append(profile.fluxes @ change / (2 * step[at]))
        basis = self.basis(profile.shape, profile.with_nii)
        jacobian = self._without_continuum(
            np.array([*basis[:-1][profile.fluxes[:-1] > 0], *slopes, basis[-1]])
        )
        norms = np.linalg.norm(jacobian, axis=1, keepdims=True) + np.finfo(float).tiny
        inverse = np.linalg.pinv(jacobian / norms).T[-2:] / norms[-2:]
        return inverse @ inverse.T

    def _preferred(self, single: Profile, double: Profile) -> Profile:
        return double if delta_bic(single.chi2 - double.chi2, len(self.flux)) > 0 else single

    def _gaussian(self, centre: float, sigma: float) -> np.ndarray:
        return np.exp(-0.5 * ((self.velocity - centre) / sigma) ** 2) / (math.sqrt(2 * math.pi) * sigma)

    @cached_property
    def _sigmas(self) -> np.ndarray:
        count = 2 + int(math.log(self.max_sigma / self.min_sigma, 1.5))
        return np.geomspace(self.min_sigma, self.max_sigma, count + 1)[:-1] * 1.05

    def _centres(self, sigma: float) -> np.ndarray:
        side = min(round(self.max_offset / sigma), 20)
        return 0.95 * self.max_offset * np.arange(-side, side + 1) / max(side, 1)

    @cached_property
    def _continuum(self) -> np.ndarray:
        """An orthonormal basis of straight lines, in units of the errors."""
        return np.linalg.qr(np.vander(self.velocity, 2) / self.error[:, None])[0]

    def _without_continuum(self, values: np.ndarray) -> np.ndarray:
        weighted = values / self.error
        return weighted - (weighted @ self._continuum) @ self._continuum.T

    def _solve(self, shape: Shape, with_nii: bool) -> tuple[Profile, np.ndarray]:
        """The best profile of this shape, and its residuals."""
        design, data = (
            self._without_continuum(self.basis(shape, with_nii)),
            self._without_continuum(self.flux),
        )
        norms = np.linalg.norm(design, axis=1) + 1e-150  # a narrow line may fall wholly on masked channels
        fluxes = nnls(design.T / norms, data, maxiter=100)[0] / norms
        residual = data - fluxes @ design
        return Profile(tuple(map(float, shape)), fluxes, float(residual @ residual), with_nii), residual

    def _best(
        self, groups: Sequence[Sequence[Shape]], with_nii: bool = True, fixed_width: bool = False
    ) -> Profile:
        """Refine the best start of each of the most promising groups."""

        def chi2(fit: Profile) -> float:
            return fit.chi2

        starts = [min((self._solve(shape, with_nii)[0] for shape in group), key=chi2) for group in groups]
        starts = sorted(starts, key=chi2)[:_REFINED_STARTS]
        return min((self._refine(start, fixed_width) for start in starts), key=chi2)

    def _refine(self, start: Profile, fixed_width: bool) -> Profile:
        # Each is a fraction of its range, and the broad line's σ runs from the narrow line's, so that
        # [N II] stays tied to the narrower of the two.
        def shape_of(parameters: lmfit.Parameters) -> Shape:
            shape, least = [], self.min_sigma
            fractions = [parameter.value for parameter in parameters.values()]
            for centre, width in zip(fractions[::2], fractions[1::2], strict=True):
                least = start.shape[1] if fixed_width else least * (self.max_sigma / least) ** width
                shape += [self.max_offset * (2 * centre - 1), least]
            return shape

        parameters, least = lmfit.Parameters(), self.min_sigma
        for at in range(0, len(start.shape), 2):
            centre, sigma = start.shape[at : at + 2]
            fractions = (
                0.5 + 0.5 * centre / (self.max_offset or 1),
                math.log(sigma / least) / max(math.log(self.max_sigma / least), 1e-9),
            )
            for name, fraction in zip(("centre", "width"), fractions, strict=True):
                # On a bound lmfit sees no slope, and at the middle it takes no finite difference.
                inside = min(max(fraction + 1e-3, 0.005), 0.995)
                parameters.add(f"{name}{at}", inside, vary=name == "centre" or not fixed_width, min=0, max=1)
            least = sigma
        with np.errstate(invalid="ignore", divide="ignore"):  # in lmfit's own errors, which go unused
            result = lmfit.minimize(
                lambda trial: self._solve(shape_of(trial), start.with_nii)[1],
                parameters,
                factor=1.0,
                ftol=1e-6,
                max_nfev=400,
            )
        return min(self._solve(shape_of(result.params), start.with_nii)[0], start, key=lambda fit: fit.chi2)
