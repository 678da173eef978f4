"""Fit a point source and a Sérsic host to a scene (Berger et al. §2.3)."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from farm.imaging.fit import parameters as p
from farm.imaging.fit.influence import Influence, influence
from farm.imaging.fit.likelihood import DETAILS, Detail, Likelihood, Quadrature
from farm.imaging.fit.model import Drawn, Model, Pixels
from farm.imaging.fit.modes import Mode, descend, scan, settle
from farm.imaging.fit.point_source import brightest_position, fit_hostless, fit_sky_alone, in_scene_units
from farm.imaging.fit.sampler import HostSampler
from farm.imaging.fit.weights import Weights
from farm.imaging.scene import (
    OFFSET_PIXELS,
    UNCONVERGED,
    BestFit,
    FitOptions,
    PointSourceFit,
    Scene,
    SceneFit,
)
from farm.inference.flag import Flags
from farm.inference.posterior import Posterior
from farm.inference.provenance import Provenance

#: The scatter allowed between the likelihood's χ² and the exact one, over the posterior. An error this large
#: could move a percentile by half as many standard deviations.
_CHI2_ERROR = 0.2
#: The same where the PSF is inexact, and the errors themselves are known no better.
_INEXACT_CHI2_ERROR = 0.5
#: Past this, even at the finest detail, the fit is flagged.
WORST_CHI2_ERROR = 1.0
CHECKS = 5
#: A draw this much better than the best fit belongs to a mode that the search missed.
_MISSED_CHI2 = 2.0
_MAX_ATTEMPTS = 7
_PLAIN_SIGNAL_TO_NOISE, _RADII_OF_A_KNOWN_HOST = 8.0, 4.0
#: A quasar whose position is less certain than this is drawn afresh for every proposal.
_FIRM_POSITION_PIXELS = 0.15


def fit_point_source(
    scene: Scene, sky: bool = False, max_offset_pixels: float = OFFSET_PIXELS
) -> PointSourceFit:
    """The hostless fit alone, with the PSF star's noise in the variance."""
    pixels = Pixels(scene)
    start = brightest_position(pixels, max_offset_pixels)
    fit = fit_hostless(pixels, pixels.weights(), start, max_offset_pixels, sky)
    if pixels.psf.variance is not None:
        weights = pixels.weights(fit.flux**2 * pixels.psf.noise(fit.x, fit.y, pixels.rows, pixels.columns))
        fit = fit_hostless(pixels, weights, np.array([fit.x, fit.y]), max_offset_pixels, sky)
    return in_scene_units(fit, pixels)


def fit_scene(scene: Scene, options: FitOptions, rng: np.random.Generator) -> SceneFit:
    """The posterior of the host's and the quasar's parameters.

    Args:
        scene: The image, its variance and its PSF.
        options: The priors, the model and the sampler.
        rng: The same state gives the same bits.
    """
    model, guess = set_up(scene, options)
    likelihood, modes = _search(model, guess, rng)
    sampler, likelihood, accurate = _explore(likelihood, modes, rng)
    draw = sampler.paper_draws if options.sampler == "paper" else sampler.independence_draws
    chain = draw(options.min_ess)
    return summarised(likelihood, _best_seen(likelihood, sampler), chain.points, chain.ess, accurate, options)


def summarised(
    likelihood: Likelihood, best: Drawn, points: np.ndarray, ess: float, accurate: bool, options: FitOptions
) -> SceneFit:
    """The result for a best fit and rows of draws, with the hostless fit and the flags."""
    model, weights = likelihood.model, likelihood.weights
    pixels, box = model.pixels, model.box
    if options.quasar:
        # A quasar that has faded into its host may be anywhere, and the host then marks the peak.
        brighter = (
            p.QUASAR_POSITION
            if best.point[p.QUASAR_FLUX] > best.point[p.HOST_FLUX] / 3
            else slice(p.X, p.Y + 1)
        )
        start = best.point[brighter].clip(box.low[p.X], box.high[p.X])
        hostless = fit_hostless(pixels, weights, start, box.high[p.X], options.fit_sky)
    else:
        hostless = fit_sky_alone(pixels, weights, options.fit_sky)
    posterior = Posterior(p.physical(points, box, pixels.frame))
    unconverged = Flags.where({UNCONVERGED: ess < options.min_ess or not accurate})
    return SceneFit(
        posterior=posterior,
        **vars(_described(model, weights, best)),
        pixels=int(pixels.good.sum()),
        ess=ess,
        flags=Flags(unconverged + p.limit_flags(posterior.percentiles, box, pixels.frame)),
        hostless=in_scene_units(hostless, pixels),
        provenance=Provenance(options),
    )


def allowed_chi2_error(likelihood: Likelihood) -> float:
    """How far its χ² may scatter about the exact one."""
    return _INEXACT_CHI2_ERROR if len(likelihood.weights.patterns) else _CHI2_ERROR


def best_fit(scene: Scene, options: FitOptions, rng: np.random.Generator) -> BestFit:
    """The search for the best fit, without the sampling."""
    model, guess = set_up(scene, options)
    likelihood, _ = _search(model, guess, rng)
    return _described(model, likelihood.weights, likelihood.anchor)


def host_influence(
    scene: Scene, options: FitOptions, values: Mapping[str, float], free_shape: bool = True
) -> Influence:
    """How the fit of a host with these parameters answers to any light that is added to the scene."""
    pixels = Pixels(scene)
    point = p.native(values, pixels.frame)
    model = Model(pixels, p.prior_box(options, pixels.frame, point[p.QUASAR_FLUX], point[p.HOST_FLUX]))
    return influence(model, model.weights(point), model.draw(point, slopes=True), free_shape)


def _described(model: Model, weights: Weights, drawn: Drawn) -> BestFit:
    pixels, unit = model.pixels, model.pixels.frame.flux_unit
    columns = p.physical(drawn.point[None], model.box, pixels.frame)
    blur = weights.explained(drawn.residual) * unit
    with np.errstate(divide="ignore"):
        variance = (unit / pixels.error_factor) ** 2 / weights.inverse_variance
    return BestFit(
        best={name: float(column[0]) for name, column in columns.items()},
        quasar_image=drawn.quasar[0] * (drawn.point[p.QUASAR_FLUX] * unit) + blur,
        host_image=drawn.host * (drawn.point[p.HOST_FLUX] * unit),
        blur_image=blur,
        variance=variance,
        chi2=weights.chi2(drawn.residual),
    )


def set_up(scene: Scene, options: FitOptions) -> tuple[Model, np.ndarray]:
    """The model within its priors, and a first guess from a rough hostless fit."""
    pixels = Pixels(scene)
    max_offset = options.priors.offset_pixels(scene.pixel_scale_arcsec)
    # Patterns lie about the centre. The variance that comes with them hides the brightest pixel.
    position = brightest_position(pixels, max_offset) if scene.patterns is None else np.zeros(2)
    guess = np.zeros(p.COUNT)
    if options.quasar:
        rough = fit_hostless(pixels, pixels.weights(), position, max_offset, options.fit_sky, tolerance=1e3)
        position = np.array([rough.x, rough.y])
        guess[[p.QUASAR_X, p.QUASAR_Y, p.QUASAR_FLUX, p.SKY]] = rough.x, rough.y, rough.flux, rough.sky
    guess[[p.X, p.Y, p.INDEX]] = *position, 1.5
    box = p.prior_box(options, pixels.frame, guess[p.QUASAR_FLUX], pixels.total_flux())
    return Model(pixels, box), np.clip(guess, box.low, box.high)


def _best_seen(likelihood: Likelihood, sampler: HostSampler) -> Drawn:
    """The anchor, unless the sampler has come upon a better mode."""
    best_draw, least_chi2 = sampler.best_draw()
    if least_chi2 > likelihood.anchor_chi2 - _MISSED_CHI2:
        return likelihood.anchor
    rival, _ = settle(likelihood.quadrature, likelihood.weights, best_draw[None])
    return min(likelihood, rival, key=lambda each: each.anchor_chi2).anchor


def _search(model: Model, guess: np.ndarray, rng: np.random.Generator) -> tuple[Likelihood, list[Mode]]:
    """Find the modes roughly, freeze the PSF star's noise at the best of them, and find them again."""
    quadrature = Quadrature(model, DETAILS[0])
    rough = Likelihood(quadrature, model.weights(guess), model.draw(guess, slopes=True))
    modes = descend(rough, scan(rough, rng))
    if detail := _detail_for(modes, model):
        quadrature = Quadrature(model, detail)
    starts = np.array([mode.point for mode in modes])
    return settle(quadrature, model.weights(starts[0]), starts)


def _detail_for(modes: list[Mode], model: Model) -> Detail | None:
    """A quadrature that need not serve the whole prior, if the host is plainly there and small."""
    points = np.array([mode.point for mode in modes])
    errors = np.sqrt([np.diag(mode.covariance) for mode in modes])
    if np.any(points[:, p.HOST_FLUX] < _PLAIN_SIGNAL_TO_NOISE * errors[:, p.HOST_FLUX]):
        return None
    largest = np.max((points + 3 * errors)[:, [p.A, p.B]] * np.sqrt(np.maximum(points[:, [p.INDEX]], 1)))
    reach = _RADII_OF_A_KNOWN_HOST * largest / model.box.high[p.A]
    return replace(DETAILS[0], reach=reach) if reach < 0.85 * DETAILS[0].reach else None


def _explore(
    likelihood: Likelihood, modes: list[Mode], rng: np.random.Generator
) -> tuple[HostSampler, Likelihood, bool]:
    """Warm a pool up, making the likelihood finer until it matches the exact one where the posterior lies.

    Also gives the likelihood anchored on the best fit, and whether the match was reached.
    """
    model, weights, quadrature = likelihood.model, likelihood.weights, likelihood.quadrature
    finer = [detail for detail in DETAILS if detail.reach > quadrature.detail.reach]
    position_error = np.sqrt(np.diag(modes[0].covariance)[p.QUASAR_POSITION].max())
    moving = position_error > _FIRM_POSITION_PIXELS * model.pixels.error_factor
    # What a linear shift leaves out is a blur, and a PSF with patterns is uncertain by more than that.
    inexact = len(weights.patterns) > 0
    for _ in range(_MAX_ATTEMPTS):
        sampled = likelihood
        if moving:
            sampled = Likelihood(
                Quadrature(model, quadrature.detail, moving=True), weights, likelihood.anchor
            )
        sampler = HostSampler(sampled, modes, rng)
        # Rivals are checked too, because an error could be what keeps the draws away from one.
        rivals = [mode.point for mode in modes[1:] if mode.chi2 < modes[0].chi2 + 5 * _MISSED_CHI2]
        of_quadrature, of_shift = sampled.errors(np.vstack([sampler.choose(CHECKS), *rivals]))
        of_shift *= not inexact
        error = np.std(of_quadrature + of_shift, ddof=1)
        starts = [mode.point for mode in modes]
        best_draw, least_chi2 = sampler.best_draw()
        if least_chi2 < likelihood.anchor_chi2 - 5 * _MISSED_CHI2:
            starts.insert(0, best_draw)
            if error > WORST_CHI2_ERROR and finer:
                quadrature = Quadrature(model, finer.pop(0))
        elif error < allowed_chi2_error(likelihood):
            break
        elif np.std(of_shift) > np.std(of_quadrature):
            moving = True
            continue
        elif finer:
            quadrature = Quadrature(model, finer.pop(0))
        else:
            break
        likelihood, modes = settle(quadrature, weights, np.array(starts))
    return sampler, likelihood, bool(error < WORST_CHI2_ERROR)
