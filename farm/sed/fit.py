"""Stellar masses from photometry or from a host-bias store: Berger et al., §2.4 and §4.3."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from farm.inference.flag import Flags
from farm.inference.posterior import Posterior
from farm.inference.provenance import Provenance
from farm.inputs.tables.bands import Measurement
from farm.inputs.tables.columns import ColumnChoices
from farm.inputs.tables.reader import MissingValues
from farm.inputs.tables.writer import check_table_path
from farm.sed.flags import NOT_CORRECTED, UNCONSTRAINED, judge
from farm.sed.hosts import Host
from farm.sed.library import grid_folder
from farm.sed.likelihood import band_likelihood
from farm.sed.masses import RepeatedPosterior, StellarMass, StellarMasses
from farm.sed.model import GalaxyModel
from farm.sed.posterior import QUANTITIES, MassDraws, mass_posterior, upper_limit
from farm.sed.reading import read_hosts, some
from farm.sed.settings import SedSettings
from farm.settings import resolve


def fit_sed(
    source: Any,
    preset: str | None = None,
    *,
    black_holes: Any = None,
    columns: ColumnChoices = None,
    missing: MissingValues = None,
    flux_unit: str | None = None,
    imf: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> StellarMasses:
    """Fit a stellar population to each object's photometry.

    Args:
        source: A photometry table (a path, an astropy Table, a DataFrame or a dict of arrays), the
            bundled `"berger"`, a host fit in several bands, or a host-bias store.
        preset: `"berger"`, for that paper's set-up.
        black_holes: A table whose `log_mbh` are joined by name. Without it, those of `source` are carried.
        columns: The tables' own names for columns, such as `{"z": "z_phot"}`.
        missing: Numbers or words that stand for no value in the tables, such as -1234.
        flux_unit: The unit of the table's fluxes, such as `"nJy"`.
        imf: Give masses for `"chabrier"` or `"salpeter"`, and not for the models' own `"kroupa"`.
        overrides: Changes to `SedSettings`, by dotted key.
        seed: The sampler's seed.
        out: Where to save the catalogue for `fit_relation`.
        progress: Is told how many objects are done, and of how many.
    """
    settings = resolve(SedSettings, {"preset": preset, "seed": seed, "imf": imf and imf.lower()}, overrides)
    grid_folder()
    given = read_hosts(source, black_holes, columns, missing, flux_unit, settings)
    if out is not None:
        check_table_path(out, [each.source for each in given.inputs])
    alone = [host.name for host in given.hosts if host.name not in given.black_holes]
    if alone and (out is not None or black_holes is not None):
        given.notes.append(
            f"{len(alone)} objects have no black-hole mass, which fit-relation needs (give it with "
            f"--black-holes TABLE): {some(alone)}"
        )

    provenance = Provenance(settings, given.inputs)
    objects = []
    for host in given.hosts:
        objects.append(replace(_fit_host(host, settings), provenance=provenance))
        if progress:
            progress(len(objects), len(given.hosts))

    raised = Flags(dict.fromkeys(flag for mass in objects for flag in mass.flags))
    masses = StellarMasses(
        objects=objects, black_holes=given.black_holes, flags=raised, notes=given.notes, provenance=provenance
    )
    if out is not None:
        masses.write(out)
    return masses


def _fit_host(host: Host, settings: SedSettings) -> StellarMass:
    """The fit of the measured bands or, from a store, that of the corrected ones with the other beside it."""
    measured = _fit_bands(host, host.measured, settings)
    if host.corrected:
        mass = _fit_bands(host, host.corrected, settings)
    elif host.message:
        mass = StellarMass(
            name=host.name,
            z=host.z,
            filters=measured.filters,
            imf=settings.imf,
            posterior=Posterior(dict.fromkeys(QUANTITIES, np.array([math.nan]))),
            flags=Flags([NOT_CORRECTED]),
        )
    else:
        return measured
    shift = measured.log_mstar[1] - mass.log_mstar[1]
    return replace(mass, log_mstar_measured=measured.log_mstar, shift=shift)


def _sample(bands: Sequence[Measurement], z: float, settings: SedSettings) -> MassDraws:
    distance_mpc, universe_gyr = (
        float(settings.cosmology.distance_mpc(z)),
        float(settings.cosmology.age_gyr(z)),
    )
    model = GalaxyModel([band.filter for band in bands], z, distance_mpc, universe_gyr, settings.tau_5500[1])
    return mass_posterior([band_likelihood(band, settings) for band in bands], model, settings)


def _fit_bands(host: Host, bands: Sequence[Measurement], settings: SedSettings) -> StellarMass:
    sample = partial(_sample, bands, host.z, settings)
    draws = sample()
    flags = judge(draws, bands, host.z, settings)
    upper, softness = upper_limit(draws.posterior)
    is_soft_limit = UNCONSTRAINED in flags and settings.unconstrained == "posterior"
    return StellarMass(
        name=host.name,
        z=host.z,
        filters=[band.filter for band in bands],
        imf=settings.imf,
        posterior=RepeatedPosterior(draws.posterior, sample),
        log_mstar_upper=upper,
        log_mstar_upper_err=softness if is_soft_limit else None,
        chi2=draws.chi2,
        ess=draws.ess,
        unconstrained=UNCONSTRAINED in flags,
        flags=flags,
    )
