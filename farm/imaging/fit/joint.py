"""One host in several bands. Given its shape each band's fluxes are linear, so their likelihoods multiply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from farm.imaging.fit import parameters as p
from farm.imaging.fit.amplitudes import solve_bounded
from farm.imaging.fit.likelihood import DETAILS, Likelihood, Quadrature
from farm.imaging.fit.modes import profile
from farm.imaging.fit.registration import SHAPE_COUNT, SLOPE, Registration
from farm.imaging.fit.sampler import chain_of, completed, warm_pool
from farm.imaging.fit.scene_fit import CHECKS, WORST_CHI2_ERROR, allowed_chi2_error, set_up, summarised
from farm.imaging.scene import FitOptions, Scene, SceneFit
from farm.inference.proposal import Proposal

#: The prior on the slope of ln size against ln wavelength, when it is free.
SLOPE_LIMITS = (-1.0, 1.0)
_LOGARITHMIC = np.isin(np.arange(SHAPE_COUNT), [p.A, p.B, p.INDEX])
#: The largest step in x and y (arcsec), ln a, ln b, the angle, ln n and the slope.
_MAX_STEP = np.array([0.06, 0.06, 0.7, 0.7, 0.6, 0.7, 0.5])
_MAX_STEPS, _MAX_ANCHORS, _CHI2_TOLERANCE, _RIVAL_CHI2 = 30, 8, 0.05, 30.0


@dataclass(frozen=True)
class BandScene:
    """One band of a joint fit.

    Attributes:
        scene: Its centre is the same place on the sky in every band.
        start: The parameters of its own best fit, by the names in `QUANTITIES`.
    """

    scene: Scene
    registration: Registration
    start: Mapping[str, float]


@dataclass(frozen=True)
class _Mode:
    shape: np.ndarray
    chi2: float
    #: Gauss-Newton's equations for a step in the shape, with every amplitude at its best.
    curvature: np.ndarray
    downhill: np.ndarray
    points: list[np.ndarray]


def fit_jointly(
    bands: Sequence[BandScene], options: FitOptions, slope: float | None, rng: np.random.Generator
) -> tuple[list[SceneFit], np.ndarray]:
    """Each band's fit, whose draws line up with the others', and the draws of the size's slope.

    Args:
        options: Their priors on the centre and the semi-axes are in arcsec, and the same in every band.
        slope: Of ln size against ln wavelength; None fits it.
    """
    joint = _Joint(bands, options, slope)
    modes = joint.settle([joint.start_from(place) for place in range(len(bands))])
    while True:
        joint.face(modes[0].shape[p.ANGLE])
        pool = warm_pool(lambda places: joint.target(places, rng), joint.proposal(modes), rng)
        errors = joint.errors(pool.values[pool.choose(CHECKS)])
        if not joint.refine(errors):
            break
        modes = joint.settle([mode.shape for mode in modes])
    fluxes = SHAPE_COUNT + p.COUNT * np.arange(len(bands)) + p.HOST_FLUX
    chain = chain_of(pool, fluxes.tolist(), options.min_ess)
    draws = np.concatenate(chain.draws)
    fits = []
    for place, (likelihood, points) in enumerate(zip(joint.likelihoods, joint.split(draws), strict=True)):
        ess, accurate = float(chain.effective_samples[place]), bool(errors[place] < WORST_CHI2_ERROR)
        fits.append(summarised(likelihood, likelihood.anchor, points, ess, accurate, options))
    return fits, draws[:, SLOPE]


class _Joint:
    """Every band's likelihood, anchored on one shared shape."""

    def __init__(self, bands: Sequence[BandScene], options: FitOptions, slope: float | None) -> None:
        self.registrations = [band.registration for band in bands]
        self.likelihoods = []
        for band in bands:
            model, _ = set_up(band.scene, options)
            point = p.native(band.start, model.pixels.frame)
            angle, point = point[p.ANGLE], point.clip(model.box.low, model.box.high)
            point[p.ANGLE] = angle
            anchor = model.draw(point, slopes=True)
            self.likelihoods.append(Likelihood(Quadrature(model, DETAILS[0]), model.weights(point), anchor))
        own, first = self.likelihoods[0].model.box, replace(self.registrations[0], rotation=np.eye(2))
        slopes = SLOPE_LIMITS if slope is None else (slope, slope)
        self.box = p.Box(
            *(
                np.append(first.shape(edge, 0)[:SLOPE], s)
                for edge, s in zip((own.low, own.high), slopes, strict=True)
            )
        )
        self._starts = [likelihood.anchor.point for likelihood in self.likelihoods]

    def start_from(self, place: int) -> np.ndarray:
        """The shape of one band's own best fit."""
        return self._inside(
            self.registrations[place].shape(
                self._starts[place], np.mean([self.box.low[SLOPE], self.box.high[SLOPE]])
            )
        )

    def face(self, angle: float) -> None:
        self.box = self.box.facing(angle)

    def settle(self, starts: Sequence[np.ndarray]) -> list[_Mode]:
        """Descend from each start, and anchor on the best, until the anchor is the best fit."""
        for anchors in range(_MAX_ANCHORS):
            modes = sorted(map(self._descend, starts), key=lambda mode: mode.chi2)
            promised = sum(likelihood.anchor_chi2 for likelihood in self.likelihoods) - modes[0].chi2
            # The first anchors are each band's own, and share no shape.
            if anchors and promised < 6 * _CHI2_TOLERANCE:
                break
            self.likelihoods = [
                Likelihood(old.quadrature, old.weights, old.model.draw(point, slopes=True))
                for old, point in zip(self.likelihoods, modes[0].points, strict=True)
            ]
            rivals = [mode for mode in modes[1:] if 1 < mode.chi2 - modes[0].chi2 < _RIVAL_CHI2]
            starts = [mode.shape for mode in (modes[0], *rivals)]
        return modes

    def proposal(self, modes: Sequence[_Mode]) -> Proposal:
        free, width = self.box.free, (self.box.high - self.box.low)[self.box.free]
        centres, covariances = [], []
        for mode in modes:
            shape, order = self.box.folded(mode.shape), np.arange(SHAPE_COUNT)
            if shape[p.A] != mode.shape[p.A]:  # folding has swapped the axes
                order[[p.A, p.B]] = p.B, p.A
            # In units of the priors' ranges. Against a bound, χ² rises linearly.
            per_step = width / np.where(_LOGARITHMIC, shape, 1)[free]
            precision = mode.curvature + np.diag(mode.downhill**2)
            precision = precision[np.ix_(order[free], order[free])] * np.outer(per_step, per_step)
            centres.append((shape - self.box.low)[free] / width)
            covariances.append(np.linalg.inv(precision + 12 * np.eye(len(free))))
        return Proposal.about(
            np.array(centres), np.array(covariances), np.array([mode.chi2 for mode in modes])
        )

    def target(self, places: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The log density, and rows of the shared shape followed by every band's parameters."""
        shapes = np.tile(self.box.low, (len(places), 1))
        shapes[:, self.box.free] += (self.box.high - self.box.low)[self.box.free] * places
        log_density, columns = np.zeros(len(places)), [shapes]
        for likelihood, points in zip(self.likelihoods, self._points(shapes), strict=True):
            # A band may be too faint to place its quasar, whose shift is therefore a free dipole.
            own, points, _ = completed(likelihood, points, rng, dipole=True)
            log_density += own
            columns.append(points)
        return np.where(np.isfinite(log_density), log_density, -1e30), np.hstack(columns)

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        """Each band's parameters, from the target's rows."""
        return np.hsplit(rows[:, SHAPE_COUNT:], len(self.likelihoods))

    def errors(self, rows: np.ndarray) -> list[float]:
        """The scatter of each band's χ² about its exact one."""
        pairs = zip(self.likelihoods, self.split(rows), strict=True)
        return [float(np.std(likelihood.errors(points)[0], ddof=1)) for likelihood, points in pairs]

    def refine(self, errors: Sequence[float]) -> bool:
        """Give a finer quadrature to each band that needs and can have one. Says whether any did."""
        refined = False
        for place, (old, error) in enumerate(zip(self.likelihoods, errors, strict=True)):
            finer = [detail for detail in DETAILS if detail.reach > old.quadrature.detail.reach]
            if finer and error > allowed_chi2_error(old):
                self.likelihoods[place] = Likelihood(Quadrature(old.model, finer[0]), old.weights, old.anchor)
                refined = True
        return refined

    def _points(self, shapes: np.ndarray) -> list[np.ndarray]:
        """Each band's anchor, with each of these shapes."""
        every = [np.tile(likelihood.anchor.point, (len(shapes), 1)) for likelihood in self.likelihoods]
        for points, registration in zip(every, self.registrations, strict=True):
            points[:, p.SOURCE] = registration.sources(shapes)
        return every

    def _inside(self, shape: np.ndarray) -> np.ndarray:
        box = self.box.facing(shape[p.ANGLE])
        return shape.clip(box.low, box.high)

    def _linearised(self, shape: np.ndarray) -> _Mode:
        chi2, curvature, downhill, points = (
            0.0,
            np.zeros((SHAPE_COUNT, SHAPE_COUNT)),
            np.zeros(SHAPE_COUNT),
            [],
        )
        for likelihood, registration, (start,) in zip(
            self.likelihoods, self.registrations, self._points(shape[None]), strict=True
        ):
            own_chi2, point, own_curvature, own_downhill = profile(likelihood, start)
            steps = registration.steps()[: len(own_downhill)]
            chi2 += own_chi2
            curvature += steps.T @ own_curvature @ steps
            downhill += own_downhill @ steps
            points.append(point)
        return _Mode(shape, chi2, curvature, downhill, points)

    def _descend(self, start: np.ndarray) -> _Mode:
        """Bounded Levenberg-Marquardt."""
        mode, damping = self._linearised(start), 1e-3
        for _ in range(_MAX_STEPS):
            edges = np.array([self.box.low, self.box.high])
            rooms = edges - mode.shape
            rooms[:, _LOGARITHMIC] = np.log(edges[:, _LOGARITHMIC] / mode.shape[_LOGARITHMIC])
            rooms[:, p.ANGLE] = -np.inf, np.inf
            down, up = rooms.clip(-_MAX_STEP, _MAX_STEP)
            typical = np.mean(np.diag(mode.curvature) * _MAX_STEP**2) + 1
            damped = mode.curvature + np.diag(damping * typical / _MAX_STEP**2)
            step = solve_bounded(damped[None], mode.downhill[None], down[None], up[None])[0]
            gain = step @ (2 * mode.downhill - mode.curvature @ step)
            if gain < _CHI2_TOLERANCE:
                break
            trial = self._linearised(
                self._inside(np.where(_LOGARITHMIC, mode.shape * np.exp(step), mode.shape + step))
            )
            quality = (mode.chi2 - trial.chi2) / gain
            damping *= 0.2 if quality > 0.6 else 1 if quality > 0.25 else 8
            mode = trial if quality > 0 else mode
        return mode
