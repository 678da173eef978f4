"""How one host, described on the sky, falls on each band's pixels."""

from dataclasses import dataclass, field

import numpy as np

from farm.imaging.fit import parameters as p

#: A shared shape is x, y and the semi-axes in arcsec, the angle, the index, and last the size's slope.
SLOPE, SHAPE_COUNT = 6, 7


@dataclass(frozen=True, eq=False)
class Registration:
    """One band's place among the others. The shared origin is the centre of its scene.

    Attributes:
        rotation: Turns a shared (x, y) into this band's directions. It may be a reflection.
        log_wavelength: ln of this band's wavelength over the first's. Sizes go as that ratio to the slope.
    """

    pixel_scale_arcsec: float
    rotation: np.ndarray = field(default_factory=lambda: np.eye(2))
    log_wavelength: float = 0.0

    @property
    def _handedness(self) -> float:
        return float(np.sign(np.linalg.det(self.rotation)))

    @property
    def _turn(self) -> float:
        """The angle in this band of the shared up."""
        return float(np.arctan2(-self.rotation[0, 1], self.rotation[1, 1]))

    def sources(self, shapes: np.ndarray) -> np.ndarray:
        """Rows of shared shapes as this band's x, y, a, b, angle and index."""
        sources = shapes[:, p.SOURCE].copy()
        sources[:, [p.X, p.Y]] = shapes[:, [p.X, p.Y]] @ self.rotation.T / self.pixel_scale_arcsec
        sources[:, [p.A, p.B]] *= np.exp(shapes[:, [SLOPE]] * self.log_wavelength) / self.pixel_scale_arcsec
        sources[:, p.ANGLE] = self._turn + self._handedness * shapes[:, p.ANGLE]
        return sources

    def shape(self, point: np.ndarray, slope: float) -> np.ndarray:
        """The shared shape that gives this band's `point`."""
        shape = np.append(point[p.SOURCE], slope)
        shape[[p.X, p.Y]] = point[[p.X, p.Y]] @ self.rotation * self.pixel_scale_arcsec
        shape[[p.A, p.B]] *= self.pixel_scale_arcsec / np.exp(slope * self.log_wavelength)
        shape[p.ANGLE] = self._handedness * (point[p.ANGLE] - self._turn)
        return shape

    def steps(self) -> np.ndarray:
        """This band's steps in x, y, ln a, ln b, angle and ln n, for a unit step in each shared one."""
        steps = np.eye(SLOPE, SHAPE_COUNT)
        steps[:2, :2] = self.rotation / self.pixel_scale_arcsec
        steps[[p.A, p.B], SLOPE] = self.log_wavelength
        steps[p.ANGLE, p.ANGLE] = self._handedness
        return steps
