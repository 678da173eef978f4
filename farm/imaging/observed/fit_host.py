"""Fit a quasar and its host in a real image, as the campaigns fit their mocks."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Literal

import numpy as np

from farm.errors import InputError
from farm.imaging.observed.band import Band, load_band
from farm.imaging.observed.measure import measure
from farm.imaging.observed.result import HostFit, describe
from farm.imaging.settings import HostFitSettings
from farm.inference.provenance import Provenance
from farm.inputs.images.planes import Source
from farm.settings import resolve


def fit_host(
    image: Source,
    psf: Source | Sequence[Source] | None = None,
    *,
    sersic_index: float | Literal["free"] | None = None,
    quasar: bool | None = None,
    size_range: tuple[float, float] | None = None,
    max_offset: float | None = None,
    mask_neighbours: bool = True,
    noise_factor: float | None = None,
    min_ess: float | None = None,
    seed: int | None = None,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    name: str | None = None,
    **band: Any,
) -> HostFit:
    """Fit a point source, a Sérsic host and the sky in a real image.

    Args:
        image: A FITS path or an array.
        psf: A star, a model, a cube or a list. Without any, stars are found in the image.
        sersic_index: From 0.3 to 8, or "free"; by default 1.
        quasar: False fits a galaxy alone.
        size_range: The prior on both semi-axes, arcsec.
        max_offset: The prior on both centres, arcsec.
        mask_neighbours: False neither fits nor masks them.
        noise_factor: Multiplies the errors; by default measured.
        min_ess: Effective samples of the host's magnitude.
        seed: Of the sampler.
        preset: "berger" takes the PSF as exact.
        overrides: Any of `HostFitSettings` by its dotted key, as `--set` gives them.
        name: The object's, for figures and tables.
        band: The other attributes of a `Band`, such as `error`, `weight`, `radec`, `stars` and `zeropoint`.
    """
    keywords = {
        "preset": preset,
        "sersic_index": sersic_index,
        "quasar": quasar,
        "priors.semi_axis_arcsec": size_range,
        "priors.max_offset_arcsec": max_offset,
        "neighbours": None if mask_neighbours else "keep",
        "noise_factor": noise_factor,
        "min_ess": min_ess,
        "seed": seed,
    }
    settings = resolve(HostFitSettings, keywords, overrides)
    if unknown := band.keys() - {each.name for each in fields(Band)}:
        raise InputError(f"fit_host has no option {min(unknown)}")
    given = Band(image=image, psf=psf, **band)
    loaded = load_band(given, settings, settings.quasar)
    rng = np.random.default_rng(settings.seed)
    measurement = measure(loaded.observation, settings, rng, settings.options(settings.quasar))
    return describe(loaded, measurement, rng, name, Provenance(settings, given.inputs()))
