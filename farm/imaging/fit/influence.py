"""How a host's fitted flux answers to anything that is added to the image."""

from dataclasses import dataclass

import numpy as np

from farm.imaging.fit import parameters as p
from farm.imaging.fit.model import Drawn, Model
from farm.imaging.fit.modes import shape_stencil
from farm.imaging.fit.weights import Weights

#: How far the priors let x, y, ln a, ln b, the angle and ln n move.
_SHAPE_SPREAD = np.array([1.7, 1.7, 0.8, 0.8, 0.5, 0.8])
_STEP = 0.02


@dataclass(frozen=True)
class Influence:
    """One Gauss-Newton step of the whole fit, in the scene's units.

    Attributes:
        image: Adding light to the scene raises the host's flux by Σ `image` × light.
        flux_error: The width that the likelihood gives that flux.
        host: The host's image at unit flux.
        last_gain: What freeing the last parameter gains in χ²; that is the index, if it is free.
    """

    image: np.ndarray
    flux_error: float
    host: np.ndarray
    last_gain: float


def influence(model: Model, weights: Weights, drawn: Drawn, free_shape: bool) -> Influence:
    """The influence at `drawn`, which has the quasar's slopes."""
    count = int(np.count_nonzero(model.box.free <= p.INDEX)) if free_shape else 0
    columns = [drawn.host, *drawn.quasar[: 3 * model.has_quasar]]
    columns += [np.ones_like(drawn.host)] * model.has_sky
    precision = np.zeros(len(columns) + count)
    if count:
        stencil = shape_stencil(drawn.point[None], count, _STEP)[0]
        hosts = model.renderer.draw(stencil[:count, p.SOURCE])[0]
        columns += list((hosts - drawn.host) * (drawn.point[p.HOST_FLUX] / _STEP))
        precision[-count:] = _SHAPE_SPREAD[:count] ** -2
    design = np.reshape(columns, (len(columns), -1))
    white = weights.whitened(design)
    covariance = np.linalg.inv(white @ white.T + np.diag(precision))
    image = weights.applied((covariance[0] @ design).reshape(drawn.host.shape))
    step = covariance[-1] @ (white @ weights.whitened(drawn.residual.ravel()))
    flux_error = float(np.sqrt(covariance[0, 0])) * model.pixels.frame.flux_unit
    return Influence(image, flux_error, drawn.host, float(step**2 / covariance[-1, -1]))
