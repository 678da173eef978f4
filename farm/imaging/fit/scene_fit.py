"""Fit a point source and a Sérsic host to a scene (Berger et al. §2.3)."""

from dataclasses import replace

import numpy as np

from farm.imaging.fit import parameters as p
from farm.imaging.fit.likelihood import DETAILS, Detail, Likelihood, Quadrature
from farm.imaging.fit.model import Drawn, Model, Pixels
from farm.imaging.fit.modes import Mode, descend, scan, settle
from farm.imaging.fit.point_source import brightest_position, fit_hostless, fit_sky_alone, in_scene_units
from farm.imaging.fit.sampler import HostSampler
from farm.imaging.scene import OFFSET_PIXELS, UNCONVERGED, FitOptions, PointSourceFit, Scene, SceneFit
from farm.inference.flag import Flags
from farm.inference.posterior import Posterior
from farm.inference.provenance import Provenance

#: The scatter allowed between the likelihood's χ² and the exact one, over the posterior. An error this large
#: could move a percentile by half as many standard deviations.
_CHI2_ERROR = 0.2
#: Past this, even at the finest detail, the fit is flagged.
_WORST_CHI2_ERROR = 1.0
_CHECKS = 5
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
    fit = fit_hostless(pixels, 1 / pixels.variance, start, max_offset_pixels, sky)
    if pixels.psf.variance is not None:
        variance = pixels.variance + fit.flux**2 * pixels.psf.noise(fit.x, fit.y, pixels.rows, pixels.columns)
        fit = fit_hostless(pixels, 1 / variance, np.array([fit.x, fit.y]), max_offset_pixels, sky)
    return in_scene_units(fit, pixels)


def fit_scene(scene: Scene, options: FitOptions, rng: np.random.Generator) -> SceneFit:
    """The posterior of the host's and the quasar's parameters.

    Args:
        scene: The image, its variance and its PSF.
        options: The priors, the model and the sampler.
        rng: The same state gives the same bits.
    """
    model, guess = _set_up(scene, options)
    likelihood, modes = _search(model, guess, rng)
    sampler, likelihood, accurate = _explore(likelihood, modes, rng)
    draw = sampler.paper_draws if options.sampler == "paper" else sampler.independence_draws
    chain = draw(options.min_ess)

    pixels, weights, frame = model.pixels, likelihood.weights, model.pixels.frame
    best = _best_seen(likelihood, sampler)
    if options.quasar:
        hostless = fit_hostless(
            pixels, weights, guess[p.QUASAR_POSITION], model.box.high[p.X], options.fit_sky
        )
    else:
        hostless = fit_sky_alone(pixels, weights, options.fit_sky)
    posterior = Posterior(p.physical(chain.points, model.box, frame))
    unconverged = Flags.where({UNCONVERGED: chain.ess < options.min_ess or not accurate})
    return SceneFit(
        posterior=posterior,
        best={
            name: float(value[0]) for name, value in p.physical(best.point[None], model.box, frame).items()
        },
        quasar_image=best.quasar[0] * (best.point[p.QUASAR_FLUX] * frame.flux_unit),
        host_image=best.host * (best.point[p.HOST_FLUX] * frame.flux_unit),
        variance=np.divide(frame.flux_unit**2, weights, out=np.full_like(weights, np.inf), where=pixels.good),
        chi2=best.chi2(weights),
        pixels=int(pixels.good.sum()),
        ess=chain.ess,
        flags=Flags(unconverged + p.limit_flags(posterior.percentiles, model.box, frame)),
        hostless=in_scene_units(hostless, pixels),
        provenance=Provenance(options),
    )


def _set_up(scene: Scene, options: FitOptions) -> tuple[Model, np.ndarray]:
    """The model within its priors, and a first guess from a rough hostless fit."""
    pixels = Pixels(scene)
    max_offset = options.priors.offset_pixels(scene.pixel_scale_arcsec)
    position = brightest_position(pixels, max_offset)
    guess = np.zeros(p.COUNT)
    if options.quasar:
        rough = fit_hostless(
            pixels, 1 / pixels.variance, position, max_offset, options.fit_sky, tolerance=1e3
        )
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
    moving = np.diag(modes[0].covariance)[p.QUASAR_POSITION].max() > _FIRM_POSITION_PIXELS**2
    for _ in range(_MAX_ATTEMPTS):
        sampled = likelihood
        if moving:
            sampled = Likelihood(
                Quadrature(model, quadrature.detail, moving=True), weights, likelihood.anchor
            )
        sampler = HostSampler(sampled, modes, rng)
        # Rivals are checked too, because an error could be what keeps the draws away from one.
        rivals = [mode.point for mode in modes[1:] if mode.chi2 < modes[0].chi2 + 5 * _MISSED_CHI2]
        of_quadrature, of_shift = sampled.errors(np.vstack([sampler.choose(_CHECKS), *rivals]))
        error = np.std(of_quadrature + of_shift, ddof=1)
        starts = [mode.point for mode in modes]
        best_draw, least_chi2 = sampler.best_draw()
        if least_chi2 < likelihood.anchor_chi2 - 5 * _MISSED_CHI2:
            starts.insert(0, best_draw)
            if error > _WORST_CHI2_ERROR and finer:
                quadrature = Quadrature(model, finer.pop(0))
        elif error < _CHI2_ERROR:
            break
        elif np.std(of_shift) > np.std(of_quadrature):
            moving = True
            continue
        elif finer:
            quadrature = Quadrature(model, finer.pop(0))
        else:
            break
        likelihood, modes = settle(quadrature, weights, np.array(starts))
    return sampler, likelihood, bool(error < _WORST_CHI2_ERROR)
