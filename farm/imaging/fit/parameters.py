"""The fit's parameters as one vector, their priors as a box, and their translation for users."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from farm.imaging import scene
from farm.inference.flag import Flags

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

    def fluxes(self, magnitudes: Sequence[float]) -> np.ndarray:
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


def prior_box(options: scene.FitOptions, frame: Frame, hostless_flux: float, total_flux: float) -> Box:
    """The priors in the fit's units. The two fluxes place those on magnitudes that are not given."""
    priors = options.priors
    offset = priors.offset_pixels(frame.pixel_scale_arcsec)
    limits = np.zeros((COUNT, 2))
    limits[[X, Y]] = -offset, offset
    limits[[A, B]] = np.array(priors.semi_axis_arcsec) / frame.pixel_scale_arcsec
    limits[ANGLE] = 0, np.pi / 2
    limits[INDEX] = priors.sersic_index if options.sersic_index == "free" else options.sersic_index
    total_mag = float(frame.magnitude(np.array(total_flux)))
    brightest = min(scene.HOST_MAG_PRIOR[0], np.floor(total_mag - 2))
    faintest = max(scene.HOST_MAG_PRIOR[1], np.ceil(total_mag + 3))
    limits[HOST_FLUX] = frame.fluxes(priors.host_mag or (brightest, faintest))
    if options.quasar:
        limits[QUASAR_POSITION] = limits[X]
        width = priors.quasar_mag_width
        brighter_by = np.array([-width, width] if width else [-5.0, 1.0])
        # A source that is not there is taken to be as bright as one pixel's noise.
        guess = max(hostless_flux, 1.0) * 10 ** (0.4 * brighter_by)
        limits[QUASAR_FLUX] = guess if priors.quasar_mag is None else frame.fluxes(priors.quasar_mag)
    if options.fit_sky:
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
    return {name: columns[name] for name in scene.QUANTITIES if name in columns}


def native(values: Mapping[str, float], frame: Frame) -> np.ndarray:
    """The inverse of `physical`, for one set of values."""
    point = np.zeros(COUNT)
    point[[X, Y]] = np.subtract((values["host_x"], values["host_y"]), frame.centre)
    point[[A, B]] = np.divide((values["r_eff_arcsec"], values["r_minor_arcsec"]), frame.pixel_scale_arcsec)
    point[[ANGLE, INDEX]] = np.radians(values["position_angle"]), values["sersic_index"]
    point[[QUASAR_FLUX, HOST_FLUX]] = frame.fluxes([values["host_mag"], values.get("quasar_mag", np.inf)])
    if "quasar_x" in values:
        point[QUASAR_POSITION] = np.subtract((values["quasar_x"], values["quasar_y"]), frame.centre)
    point[SKY] = values.get("sky", 0) / frame.flux_unit
    return point


def shape_values(source: np.ndarray, frame: Frame) -> dict[str, float]:
    """A host's x, y, a, b, angle and index as `native` takes them."""
    x, y = source[[X, Y]] + frame.centre
    a, b = source[[A, B]] * frame.pixel_scale_arcsec
    values = {"host_x": x, "host_y": y, "r_eff_arcsec": a, "r_minor_arcsec": b}
    return values | {"position_angle": np.degrees(source[ANGLE]), "sersic_index": source[INDEX]}


def limit_flags(percentiles: dict[str, np.ndarray], box: Box, frame: Frame) -> Flags:
    """The priors' edges that the posterior is piled against."""
    edges = physical(np.array([box.low, box.high]), box, frame)
    watched = {
        scene.HOST_MAG_AT_LIMIT: ["host_mag"],
        scene.SIZE_AT_LIMIT: ["r_eff_arcsec", "r_minor_arcsec"],
        scene.CENTRE_AT_LIMIT: ["host_x", "host_y"],
        scene.INDEX_AT_LIMIT: ["sersic_index"],
        scene.QUASAR_AT_LIMIT: ["quasar_mag", "quasar_x", "quasar_y"],
    }

    def is_piled(name: str) -> bool:
        low, median, high = percentiles[name]
        near = min(_NEAR_IN_RANGE * np.ptp(edges[name]), _NEAR_IN_WIDTH * (high - low))
        return bool(np.abs(edges[name] - median).min() < near)

    return Flags.where(
        {flag: any(is_piled(name) for name in names if name in edges) for flag, names in watched.items()}
    )
