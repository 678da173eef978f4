"""The search for the best fit and its rivals, and the posterior's shape about each."""

from dataclasses import dataclass, replace

import numpy as np

from farm.imaging.fit import parameters as p
from farm.imaging.fit.amplitudes import solve_bounded
from farm.imaging.fit.likelihood import Likelihood, Quadrature
from farm.imaging.fit.weights import Weights

#: A mode this far above the best in χ² holds no posterior mass.
_RIVAL_CHI2 = 30.0
_ROUGH_ERROR = 0.05
#: So many random hosts cover centres up to this offset. A wider prior gets more, up to so many widths.
_SCAN_DRAWS, _SCAN_OFFSET_PIXELS, _MAX_SCAN_WIDTHS = 96, 3.0, 4
_SIZE_CLASSES = 3
_MAX_STEPS, _MAX_ANCHORS = 40, 12
_CHI2_TOLERANCE = 0.05
_DIFFERENCE = 0.01
#: How far the quasar is moved along its slopes before it is drawn afresh.
_MAX_SHIFT_PIXELS = 0.4
#: The largest step in x, y, ln a, ln b, the angle and ln n.
_MAX_STEP = np.array([2.0, 2.0, 1.0, 1.0, 0.6, 0.7])
_LOGARITHMIC = np.array([False, False, True, True, False, True])


@dataclass(frozen=True)
class Mode:
    """A local best fit, and roughly the covariance of all parameters about it."""

    point: np.ndarray
    chi2: float
    covariance: np.ndarray


def _amplitude_bounds(likelihood: Likelihood, count: int) -> tuple[np.ndarray, np.ndarray]:
    box, anchor = likelihood.model.box, likelihood.anchor.point
    bounds = np.array([box.low, box.high])
    shifts = np.clip(
        bounds[:, p.QUASAR_POSITION] - anchor[p.QUASAR_POSITION], -_MAX_SHIFT_PIXELS, _MAX_SHIFT_PIXELS
    )
    bounds[:, p.QUASAR_POSITION] = shifts * anchor[p.QUASAR_FLUX]
    low, high = bounds[:, likelihood.linear]
    return np.tile(low, (count, 1)), np.tile(high, (count, 1))


def _place(likelihood: Likelihood, points: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """Points with these amplitudes. The slopes must not fling a quasar that has faded."""
    box, anchor = likelihood.model.box, likelihood.anchor.point[p.QUASAR_POSITION]
    points = likelihood.with_amplitudes(points, amplitudes)
    near = np.clip(points[:, p.QUASAR_POSITION], anchor - _MAX_SHIFT_PIXELS, anchor + _MAX_SHIFT_PIXELS)
    points[:, p.QUASAR_POSITION] = np.clip(near, box.low[p.QUASAR_POSITION], box.high[p.QUASAR_POSITION])
    return points


def _moved(points: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Points after steps in x, y, ln a, ln b, the angle and, if it is free, ln n."""
    n = steps.shape[-1]
    moved = np.broadcast_to(points, np.broadcast_shapes(points.shape, (*steps.shape[:-1], 1))).copy()
    moved[..., :n] = np.where(_LOGARITHMIC[:n], moved[..., :n] * np.exp(steps), moved[..., :n] + steps)
    return moved


def shape_stencil(points: np.ndarray, count: int, step: float) -> np.ndarray:
    """For each point: a step up in each of its first `count` parameters, the point itself, and steps down."""
    return _moved(points[:, None], step * np.vstack([np.eye(count), np.zeros(count), -np.eye(count)]))


def _linearise(likelihood: Likelihood, points: np.ndarray) -> tuple[np.ndarray, ...]:
    """χ² at the best amplitudes, those amplitudes, and Gauss-Newton's equations for a step in everything."""
    n = len(likelihood.nonlinear)
    stencil = shape_stencil(points, n, _DIFFERENCE)
    images, overlaps = likelihood.draw(stencil.reshape(-1, p.COUNT))
    images, overlaps = images.reshape(len(points), 2 * n + 1, -1), overlaps.reshape(len(points), -1)
    for values in (images, overlaps):
        values[:, :n] -= values[:, n + 1 :]
    gram, pull = likelihood.normal_equations(images[:, : n + 1], overlaps[:, : n + 1])
    linear = gram[:, n:, n:].copy(), pull[:, n:].copy()
    amplitudes = solve_bounded(*linear, *_amplitude_bounds(likelihood, len(points)))
    scale = np.ones_like(pull)
    scale[:, :n] = amplitudes[:, :1] / (2 * _DIFFERENCE)
    downhill = (pull - np.vecdot(gram[:, :, n:], amplitudes[:, None])) * scale
    curvature = gram * scale[:, None] * scale[..., None]
    return likelihood.chi2_of(*linear, amplitudes), amplitudes, curvature, downhill


def profile(likelihood: Likelihood, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """χ² and the point at one shape's best amplitudes, and Gauss-Newton's equations for the shape alone."""
    n = len(likelihood.nonlinear)
    chi2, amplitudes, (gram,), (downhill,) = _linearise(likelihood, point[None])
    curvature = gram[:n, :n] - gram[:n, n:] @ np.linalg.solve(gram[n:, n:], gram[n:, :n])
    return float(chi2[0]), _place(likelihood, point[None], amplitudes)[0], curvature, downhill[:n]


def _room(edge: np.ndarray, points: np.ndarray, count: int, direction: int) -> np.ndarray:
    """The longest steps in the first `count` parameters towards the box's low (−1) or high (+1) edge."""
    logarithmic = np.flatnonzero(_LOGARITHMIC[:count])
    room = edge[:count] - points[:, :count]
    room[:, logarithmic] = np.log(edge[logarithmic] / points[:, logarithmic])
    room[:, p.ANGLE] = direction * np.inf
    return np.clip(room, -_MAX_STEP[:count], _MAX_STEP[:count])


def descend(likelihood: Likelihood, starts: np.ndarray) -> list[Mode]:
    """Bounded Levenberg-Marquardt from each start at once. Gives the distinct modes, best first."""
    box, n = likelihood.model.box, len(likelihood.nonlinear)
    points = starts.copy()
    state = chi2, amplitudes, gram, downhill = _linearise(likelihood, points)
    lowest, highest = _amplitude_bounds(likelihood, len(points))
    damping, going = np.full(len(points), 1e-3), np.ones(len(points), bool)
    diagonal, logarithmic = np.arange(n), np.flatnonzero(_LOGARITHMIC[:n])
    for _ in range(_MAX_STEPS):
        down = np.hstack([_room(box.low, points, n, -1), lowest - amplitudes])
        up = np.hstack([_room(box.high, points, n, 1), highest - amplitudes])
        typical = gram[:, diagonal, diagonal].mean(axis=1) + 1
        damped = gram.copy()
        damped[:, diagonal, diagonal] += (damping * typical)[:, None]
        steps = solve_bounded(damped, downhill, down, up)
        gain = np.vecdot(steps, 2 * downhill - np.vecdot(gram, steps[:, None]))
        can_rival = chi2 - 30 * gain < chi2.min() + _slack(gram[:, n, n], amplitudes)
        going &= (gain > _CHI2_TOLERANCE) & can_rival & ~_duplicates(points, chi2)
        if not going.any():
            break
        rows = np.flatnonzero(going)
        trial = _moved(points[rows], steps[rows, :n])
        result = _linearise(likelihood, trial)
        quality = (chi2[rows] - result[0]) / gain[rows]
        damping[rows] *= np.where(quality > 0.6, 0.2, np.where(quality > 0.25, 1, 8))
        for old, new in zip((points, *state), (trial, *result), strict=True):
            old[rows[quality > 0]] = new[quality > 0]
    points = _place(likelihood, points, amplitudes)
    points[:, logarithmic] = np.clip(points[:, logarithmic], box.low[logarithmic], box.high[logarithmic])
    kept = (chi2 < chi2.min() + _slack(gram[:, n, n], amplitudes)) & ~_duplicates(points, chi2)
    distinct = [i for i in np.argsort(chi2) if kept[i]]
    return [
        Mode(points[i], chi2[i], _covariance(likelihood, points[i], gram[i], downhill[i])) for i in distinct
    ]


def _slack(host_norms: np.ndarray, amplitudes: np.ndarray) -> float:
    """How much worse than the best a mode may look, since χ² is rough far from the anchor."""
    return _RIVAL_CHI2 + _ROUGH_ERROR * float(np.max(host_norms * amplitudes[:, 0] ** 2))


def _duplicates(points: np.ndarray, chi2: np.ndarray) -> np.ndarray:
    """Which points are all but the same host as a better one."""
    log_a, log_b = np.log(points[:, p.A]), np.log(points[:, p.B])
    stretch = (log_a - log_b) * np.exp(2j * points[:, p.ANGLE])
    shape = np.array([points[:, p.X], points[:, p.Y], log_a + log_b, stretch, np.log(points[:, p.INDEX])])
    alike = np.abs(shape[:, :, None] - shape[:, None]).max(axis=0) < 0.25
    rank = np.argsort(np.argsort(chi2))
    return np.any(alike & (rank[:, None] > rank), axis=1)


def _covariance(
    likelihood: Likelihood, point: np.ndarray, gram: np.ndarray, downhill: np.ndarray
) -> np.ndarray:
    box, n = likelihood.model.box, len(likelihood.nonlinear)
    order = likelihood.nonlinear + likelihood.linear
    # How far each parameter moves for a unit step.
    per_step = np.ones(p.COUNT)
    per_step[:n] = np.where(_LOGARITHMIC[:n], point[:n], 1)
    if likelihood.shifting:
        per_step[p.QUASAR_POSITION] = 1 / point[p.QUASAR_FLUX]
    per_step = per_step[order]
    # Against a bound, χ² rises linearly and the posterior is as wide as the inverse of that slope.
    precision = gram + np.diag(downhill**2 + 12 * (per_step / (box.high - box.low)[order]) ** 2)
    scale = 1 / np.sqrt(np.diag(precision))
    inverse = np.linalg.inv(precision * np.outer(scale, scale) + 1e-10 * np.eye(len(order)))
    covariance = np.zeros((p.COUNT, p.COUNT))
    covariance[np.ix_(order, order)] = inverse * np.outer(scale * per_step, scale * per_step)
    return covariance


def scan(likelihood: Likelihood, rng: np.random.Generator) -> np.ndarray:
    """Starts for `descend`: the best of some random hosts, in each of a few classes of size."""
    box = likelihood.model.box
    widths = int(np.clip(box.high[p.X] / _SCAN_OFFSET_PIXELS, 1, _MAX_SCAN_WIDTHS))
    count = _SCAN_DRAWS * widths**2
    points = np.tile(likelihood.anchor.point, (count, 1))
    depth = (np.arange(count) + 0.5) / count
    points[:, p.A] = box.low[p.A] * (box.high[p.A] / box.low[p.A]) ** depth
    points[:, p.B] = np.maximum(points[:, p.A] * rng.uniform(0.3, 1, count), box.low[p.B])
    points[:, p.ANGLE] = rng.uniform(0, np.pi, count)
    # Half lie anywhere, and half near the brightest point.
    anywhere = rng.uniform(box.low[p.X], box.high[p.X], (count, 2))
    near = np.clip(points[:, :2] + 0.5 * rng.standard_normal((count, 2)), box.low[p.X], box.high[p.X])
    points[::2, :2], points[1::2, :2] = anywhere[::2], near[1::2]
    gram, pull = likelihood.quadratic(points)
    chi2 = likelihood.chi2_of(gram, pull, solve_bounded(gram, pull, *_amplitude_bounds(likelihood, count)))
    classes = np.arange(count).reshape(_SIZE_CLASSES, -1)
    starts = list(classes[:, 0] + chi2[classes].argmin(axis=1))
    # A wider prior on the centre has room for hosts that do not overlap those.
    for _ in range(2 * (widths - 1)):
        gaps = np.linalg.norm(points[:, None, :2] - points[starts, :2], axis=2).min(axis=1)
        starts.append(np.argmin(np.where(gaps > _SCAN_OFFSET_PIXELS + points[:, p.A], chi2, np.inf)))
    return points[starts]


def settle(quadrature: Quadrature, weights: Weights, starts: np.ndarray) -> tuple[Likelihood, list[Mode]]:
    """Anchor the likelihood on the first start and descend, until the anchor is the best fit."""
    model = quadrature.model
    likelihood = Likelihood(quadrature, weights, model.draw(starts[0], slopes=True))
    for _ in range(_MAX_ANCHORS):
        modes = descend(likelihood, starts)
        if len(modes) > 1:
            exact = [replace(mode, chi2=weights.chi2(model.draw(mode.point).residual)) for mode in modes]
            modes = sorted(exact, key=lambda mode: mode.chi2)
        promised = likelihood.anchor_chi2 - modes[0].chi2
        modes = [
            mode for mode in modes if mode.chi2 < modes[0].chi2 + _RIVAL_CHI2 + _ROUGH_ERROR * abs(promised)
        ]
        if promised < 6 * _CHI2_TOLERANCE:
            break
        starts = np.array([mode.point for mode in modes])
        drawn = model.draw(starts[0], slopes=True)
        # Slopes overshoot for a quasar that is much fainter than what lies under it.
        for _ in range(4):
            if weights.chi2(drawn.residual) < likelihood.anchor_chi2:
                break
            anchor = likelihood.anchor.point
            halfway = (anchor + model.box.facing(anchor[p.ANGLE]).folded(drawn.point)) / 2
            drawn = model.draw(halfway, slopes=True)
        if weights.chi2(drawn.residual) >= likelihood.anchor_chi2:
            break
        likelihood = Likelihood(quadrature, weights, drawn)
    return likelihood, modes
