"""The fit's parameters as one vector, their priors as a box, and their translation for users."""

from dataclasses import dataclass

import numpy as np

from farm.errors import InputError
from farm.imaging.scene import PARAMETERS, SERSIC_INDEX_LIMITS, FitFlag, FitOptions

# Lengths are in pixels from the scene's centre, and the angle in radians. The first six make a source.
X, Y, A, B, ANGLE, INDEX, QUASAR_X, QUASAR_Y, HOST_FLUX, QUASAR_FLUX, SKY = range(11)
COUNT = 11
SOURCE = slice(X, INDEX + 1)
QUASAR_POSITION = slice(QUASAR_X, QUASAR_Y + 1)

#: A posterior is at a limit if its median is this near it, in the prior's range and in its own 68% width.
_NEAR_IN_RANGE, _NEAR_IN_WIDTH = 0.05, 0.75


@dataclass(frozen=True)
class Frame:
    """What the fit's own units are in the scene's."""

    centre: tuple[float, float]
    pixel_scale_arcsec: float
    #: The fit's unit of flux, in the image's unit, and its magnitude.
    flux_unit: float
    zeropoint: float

    def fluxes(self, magnitudes: tuple[float, float]) -> np.ndarray:
        """A range of magnitudes as an ascending range of fluxes."""
        return 10 ** (0.4 * (self.zeropoint - np.array(magnitudes[::-1])))

    def magnitude(self, flux: np.ndarray) -> np.ndarray:
        return self.zeropoint - 2.5 * np.log10(flux)


@dataclass(frozen=True)
class Box:
    """The priors: uniform between `low` and `high`, in the logarithm for fluxes, and fixed where equal.

    The semi-axes are not ordered. Swapping them turns the host by 90°, so a quarter turn of angle holds
    every ellipse exactly once, with the paper's prior and without its edge at minor = major.
    """

    low: np.ndarray
    high: np.ndarray

    @property
    def free(self) -> np.ndarray:
        return np.flatnonzero(self.high > self.low)

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.all((points >= self.low) & (points <= self.high), axis=-1)

    def facing(self, angle: float) -> "Box":
        """The same prior, with its quarter turn centred on `angle`."""
        low, high = self.low.copy(), self.high.copy()
        low[ANGLE], high[ANGLE] = angle - np.pi / 4, angle + np.pi / 4
        return Box(low, high)

    def folded(self, point: np.ndarray) -> np.ndarray:
        """The same host, described with an angle inside the box."""
        turns = np.floor((point[ANGLE] - self.low[ANGLE]) / (np.pi / 2))
        point = point.copy()
        point[ANGLE] -= turns * np.pi / 2
        if turns % 2:
            point[[A, B]] = point[[B, A]]
        return point


def check_options(options: FitOptions) -> None:
    """Refuse priors that hold nothing, and indices that cannot be drawn."""
    priors = options.priors
    for name in ("quasar_mag", "host_mag", "semi_axis_arcsec", "sersic_index"):
        pair = getattr(priors, name)
        if pair is not None and not -np.inf < pair[0] < pair[1] < np.inf:
            raise InputError(f"the prior on {name} is {pair}; give it as (low, high)")
    if not (priors.semi_axis_arcsec[0] > 0 and 0 < priors.max_offset_pixels < np.inf):
        raise InputError("the smallest semi-axis and the largest offset must be positive")
    lowest, highest = SERSIC_INDEX_LIMITS
    indices = priors.sersic_index if options.sersic_index == "free" else [options.sersic_index]
    if not all(lowest <= index <= highest for index in indices):
        raise InputError(f"the Sérsic index must be between {lowest:g} and {highest:g}")


def prior_box(options: FitOptions, frame: Frame, hostless_flux: float) -> Box:
    """The priors in the fit's units. `hostless_flux` places a quasar's prior that is not given."""
    priors = options.priors
    limits = np.zeros((COUNT, 2))
    limits[[X, Y]] = -priors.max_offset_pixels, priors.max_offset_pixels
    limits[[A, B]] = np.array(priors.semi_axis_arcsec) / frame.pixel_scale_arcsec
    limits[ANGLE] = 0, np.pi / 2
    limits[INDEX] = priors.sersic_index if options.sersic_index == "free" else options.sersic_index
    limits[HOST_FLUX] = frame.fluxes(priors.host_mag)
    if options.quasar:
        limits[QUASAR_POSITION] = limits[X]
        # A source that is not there is taken to be as bright as one pixel's noise.
        guess = max(hostless_flux, 1.0) * 10 ** (0.4 * np.array([-5.0, 1.0]))
        limits[QUASAR_FLUX] = guess if priors.quasar_mag is None else frame.fluxes(priors.quasar_mag)
    if options.sky:
        limits[SKY] = -np.inf, np.inf
    return Box(*limits.T.copy())


def physical(points: np.ndarray, box: Box, frame: Frame) -> dict[str, np.ndarray]:
    """Rows of parameters as the columns that users see."""
    a, b = points[:, A], points[:, B]
    major, minor = np.maximum(a, b), np.minimum(a, b)
    angle = np.degrees(points[:, ANGLE]) + 90 * (b > a)
    mean = np.degrees(np.angle(np.mean(np.exp(2j * np.radians(angle))))) / 2 % 180
    columns = {
        "host_mag": frame.magnitude(points[:, HOST_FLUX]),
        "host_x": points[:, X] + frame.centre[0],
        "host_y": points[:, Y] + frame.centre[1],
        "r_eff_arcsec": major * frame.pixel_scale_arcsec,
        "r_minor_arcsec": minor * frame.pixel_scale_arcsec,
        "axis_ratio": minor / major,
        "position_angle": mean + (angle - mean + 90) % 180 - 90,
        "sersic_index": points[:, INDEX].copy(),
    }
    if QUASAR_FLUX in box.free:
        columns["quasar_mag"] = frame.magnitude(points[:, QUASAR_FLUX])
        columns["quasar_x"] = points[:, QUASAR_X] + frame.centre[0]
        columns["quasar_y"] = points[:, QUASAR_Y] + frame.centre[1]
    if SKY in box.free:
        columns["sky"] = points[:, SKY] * frame.flux_unit
    return {name: columns[name] for name in PARAMETERS if name in columns}


def limit_flags(percentiles: dict[str, np.ndarray], box: Box, frame: Frame) -> FitFlag:
    """The priors' edges that the posterior is piled against."""
    edges = physical(np.array([box.low, box.high]), box, frame)
    watched = {
        FitFlag.HOST_MAG_AT_LIMIT: ["host_mag"],
        FitFlag.SIZE_AT_LIMIT: ["r_eff_arcsec", "r_minor_arcsec"],
        FitFlag.CENTRE_AT_LIMIT: ["host_x", "host_y"],
        FitFlag.INDEX_AT_LIMIT: ["sersic_index"],
        FitFlag.QUASAR_AT_LIMIT: ["quasar_mag", "quasar_x", "quasar_y"],
    }
    flags = FitFlag(0)
    for flag, names in watched.items():
        for name in filter(edges.__contains__, names):
            low, median, high = percentiles[name]
            near = min(_NEAR_IN_RANGE * np.ptp(edges[name]), _NEAR_IN_WIDTH * (high - low))
            if np.abs(edges[name] - median).min() < near:
                flags |= flag
    return flags
