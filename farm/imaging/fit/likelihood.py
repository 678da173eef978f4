"""The likelihood (Berger et al. eq. 6), arranged so that one evaluation takes microseconds.

With r the exact residual of an anchor, a model near the best fit, and δ another model's difference from it,

    χ² = Σ w r² - 2 Σ w r δ + Σ w δ².

The second sum, which places the posterior, is taken over every pixel, in Fourier space. The third only sets
its width, so a quadrature over some rows and columns is enough. `Likelihood.errors` checks the result.
"""

from dataclasses import dataclass

import numpy as np

from farm.imaging.fit import parameters as p
from farm.imaging.fit.model import EXACT_BAND_LOSS, Drawn, Model
from farm.imaging.fit.render import Renderer
from farm.imaging.fit.weights import Weights


@dataclass(frozen=True)
class Detail:
    """How fine a quadrature is."""

    #: How far it reaches, in the largest semi-axis allowed.
    reach: float
    #: The gap between its rows grows by one in this many pixels.
    thinning: float
    band_loss: float


DETAILS = (Detail(2.2, 8, 1e-2), Detail(3.5, 20, 3e-3), Detail(8, 64, EXACT_BAND_LOSS))
_MIN_REACH_PIXELS = 27
#: Below this a point source's band would be set by the PSF's noise.
_MIN_POINT_BAND_LOSS = 3e-3
_CACHE_PIXELS = 2**16


def _nodes(offsets: np.ndarray, reach: float, thinning: float) -> tuple[np.ndarray, np.ndarray]:
    """Some of the pixels along an axis, and the share of each pixel's weight that each of them takes."""
    distances = [0]
    while distances[-1] < reach:
        distances.append(distances[-1] + 1 + int(distances[-1] / thinning))
    steps = np.minimum(distances, int(reach))
    nodes = np.unique(np.clip(np.argmin(np.abs(offsets)) + np.r_[-steps, steps], 0, len(offsets) - 1))
    # Cubic interpolation between the nodes, transposed.
    order = min(4, len(nodes))
    covered = np.arange(nodes[0], nodes[-1] + 1)
    near = np.clip(np.searchsorted(nodes, covered) - 2, 0, len(nodes) - order)[:, None] + np.arange(order)
    same = np.eye(order, dtype=bool)
    gaps = np.where(same, 1, nodes[near][:, :, None] - nodes[near][:, None])
    shares = np.zeros((len(nodes), len(offsets)))
    lagrange = np.where(same, 1, (covered[:, None] - nodes[near])[:, None] / gaps)
    shares[near, covered[:, None]] = lagrange.prod(axis=2)
    return nodes, shares


class Quadrature:
    """The rows and columns that stand for the image. With `moving`, the quasar can be drawn on them too."""

    def __init__(self, model: Model, detail: Detail, moving: bool = False) -> None:
        self.model, self.detail, self.moving = model, detail, moving
        pixels, offset = model.pixels, model.box.high[p.X]
        extent = max(detail.reach * model.box.high[p.A], _MIN_REACH_PIXELS)
        reach = min(extent + offset, model.reach + 1)
        rows, self._row_shares = _nodes(pixels.rows, reach, detail.thinning)
        columns, self._column_shares = _nodes(pixels.columns, reach, detail.thinning)
        self._where, self.size = np.ix_(rows, columns), len(rows) * len(columns)
        band = model.band(detail.band_loss)
        if moving:
            bands, beyond = pixels.psf.band_profile(0, 1)
            band = max(band, bands[np.argmax(beyond < max(detail.band_loss, _MIN_POINT_BAND_LOSS))])
        margin = min(extent + offset, model.renderer.period - reach)
        self.renderer = Renderer(
            pixels.psf, model.tables, pixels.rows[rows], pixels.columns[columns], margin, band
        )

    def pick(self, images: np.ndarray) -> np.ndarray:
        """The values at the nodes, of one image or a stack."""
        return images[..., self._where[0], self._where[1]].reshape(*images.shape[:-2], self.size)

    def gather(self, weights: Weights) -> Weights:
        """The weights of the nodes."""
        gathered = np.maximum(self._row_shares @ weights.inverse_variance @ self._column_shares.T, 0)
        return Weights(gathered.ravel().astype(np.float32), self.pick(weights.patterns).astype(np.float32))


class Likelihood:
    """χ² about one anchor, as a quadratic in the amplitudes of the model's parts.

    The parts are the host, the quasar, its slopes in x and y unless it is `moving`, and the sky; `linear`
    names the parameter behind each. A slope's amplitude is the quasar's flux times its shift from the anchor.
    """

    def __init__(self, quadrature: Quadrature, weights: Weights, anchor: Drawn) -> None:
        self.quadrature = quadrature
        self.model = model = quadrature.model
        self.weights, self.anchor, self.moving = weights, anchor, quadrature.moving
        self._renderer = quadrature.renderer
        self.shifting = model.has_quasar and not self.moving
        self.linear = [p.HOST_FLUX] + [p.QUASAR_FLUX] * model.has_quasar
        self.linear += [p.QUASAR_X, p.QUASAR_Y] * self.shifting + [p.SKY] * model.has_sky
        self.nonlinear = [int(i) for i in model.box.free if i not in self.linear]

        weighted = weights.applied(anchor.residual)
        self._probe = model.renderer.probe(weighted, self._renderer)
        self._node_weights = quadrature.gather(weights)

        # The parts that no proposal changes, at the nodes; then, as a last row, the anchor's own model.
        parts = [*anchor.quasar[: 3 * self.shifting], *[np.ones_like(weighted)] * model.has_sky]
        at_nodes = [self._node_weights.whitened(quadrature.pick(part)) for part in parts]
        images, overlaps = self.draw(anchor.point[None])
        amplitudes = self.amplitudes(anchor.point[None])[0]
        self._fixed = np.array([*at_nodes, amplitudes @ np.array([*images[0], *at_nodes])])
        self._fixed_overlaps = np.array([np.vdot(part, weighted) for part in parts])
        self._fixed_gram = self._fixed @ self._fixed.T
        if model.has_sky:  # it alone reaches the pixels beyond the nodes
            beyond = max(weights.inverse_variance.sum() - self._node_weights.inverse_variance.sum(), 0)
            levels = np.array([1, anchor.point[p.SKY]])
            self._fixed_gram[-2:, -2:] += beyond * np.outer(levels, levels)

        self.anchor_chi2 = weights.chi2(anchor.residual)
        anchor_overlap = amplitudes @ np.concatenate([overlaps[0], self._fixed_overlaps])
        self._constant = self.anchor_chi2 + 2 * anchor_overlap + self._fixed_gram[-1, -1]

    def draw(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The host, and a moving quasar, of each point: weighted values at the nodes, and Σ w r × each."""
        sources = np.zeros((len(points), 1 + self.moving, 6))
        sources[:, 0] = points[:, p.SOURCE]
        if self.moving:
            sources[:, 1, :2], sources[:, 1, p.INDEX] = points[:, p.QUASAR_POSITION], points[:, p.INDEX]
        images, overlaps = self._renderer.draw(sources.reshape(-1, 6), self._probe)
        white = self._node_weights.whitened(images.reshape(len(images), -1))
        return white.reshape(*sources.shape[:2], -1).astype(float), overlaps.reshape(sources.shape[:2])

    def normal_equations(self, images: np.ndarray, overlaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `gram` and `pull` of each row's drawn parts, followed by the fixed parts."""
        count, drawn, _ = images.shape
        size = drawn + len(self._fixed)
        gram = np.empty((count, size, size))
        gram[:, :drawn, :drawn] = np.vecdot(images[:, :, None], images[:, None])
        cross = (images.reshape(count * drawn, -1) @ self._fixed.T).reshape(count, drawn, -1)
        gram[:, :drawn, drawn:], gram[:, drawn:, :drawn] = cross, cross.transpose(0, 2, 1)
        gram[:, drawn:, drawn:] = self._fixed_gram
        pull = gram[:, -1, :-1].copy()
        pull[:, :drawn] += overlaps
        pull[:, drawn:] += self._fixed_overlaps
        return gram[:, :-1, :-1].copy(), pull

    def quadratic(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `gram` and `pull` at each point's non-linear parameters."""
        batch = max(1, _CACHE_PIXELS // self.quadrature.size)
        parts = [
            self.normal_equations(*self.draw(points[i : i + batch])) for i in range(0, len(points), batch)
        ]
        return np.concatenate([gram for gram, _ in parts]), np.concatenate([pull for _, pull in parts])

    def amplitudes(self, points: np.ndarray) -> np.ndarray:
        amplitudes = points[:, self.linear]
        if self.shifting:
            shifts = points[:, p.QUASAR_POSITION] - self.anchor.point[p.QUASAR_POSITION]
            amplitudes[:, 2:4] = amplitudes[:, 1:2] * shifts
        return amplitudes

    def with_amplitudes(self, points: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
        points = points.copy()
        points[:, self.linear] = amplitudes
        if self.shifting:
            shifts = amplitudes[:, 2:4] / amplitudes[:, 1:2]
            points[:, p.QUASAR_POSITION] = self.anchor.point[p.QUASAR_POSITION] + shifts
        return points

    def chi2_of(self, gram: np.ndarray, pull: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
        return self._constant + np.vecdot(amplitudes, np.vecdot(gram, amplitudes[:, None]) - 2 * pull)

    def chi2(self, points: np.ndarray) -> np.ndarray:
        return self.chi2_of(*self.quadratic(points), self.amplitudes(points))

    def errors(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """This χ² less the exact one: the quadrature's part, and that of the quasar's shift."""
        exact, shifted = np.empty((2, len(points)))
        for i, (point, amplitudes) in enumerate(zip(points, self.amplitudes(points), strict=True)):
            drawn = self.model.draw(point)
            exact[i] = shifted[i] = self.weights.chi2(drawn.residual)
            if self.shifting:
                linear = np.tensordot(amplitudes[1:4], self.anchor.quasar, 1)
                residual = drawn.residual + amplitudes[1] * drawn.quasar[0] - linear
                shifted[i] = self.weights.chi2(residual)
        return self.chi2(points) - shifted, shifted - exact
