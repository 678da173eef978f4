"""Stellar masses from photometry or from a host-bias store: Berger et al., §2.4 and §4.3."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import chdtri

from farm.inference.flag import Flags
from farm.inference.posterior import Posterior
from farm.inference.provenance import Provenance
from farm.inputs.tables.reader import ColumnChoices
from farm.inputs.tables.writer import check_table_path
from farm.sed import flags
from farm.sed.hosts import Host, Magnitude, constraint_flags
from farm.sed.library import grid_folder
from farm.sed.masses import RepeatedPosterior, StellarMass, StellarMasses
from farm.sed.model import GalaxyModel
from farm.sed.posterior import QUANTITIES, MassDraws, mass_posterior
from farm.sed.reading import read_hosts
from farm.sed.settings import SedSettings
from farm.settings import resolve

#: A fit is poor if its best χ² is this unlikely, with a degree of freedom for each band.
POOR_FIT_CHANCE = 1e-3
#: The share of the posterior that lies below a quoted upper limit.
UPPER_LIMIT_LEVEL = 0.95


def fit_sed(
    source: Any,
    preset: str | None = None,
    *,
    black_holes: Any = None,
    columns: ColumnChoices = None,
    overrides: Mapping[str, Any] | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> StellarMasses:
    """Fit a stellar population to each object's photometry.

    Args:
        source: A photometry table (a path, an astropy Table, a DataFrame or a dict of arrays), the
            bundled `"berger"`, or a host-bias store.
        preset: `"berger"`, for that paper's set-up.
        black_holes: A table whose `log_mbh` are joined by name. Without it, those of `source` are carried.
        columns: The tables' own names for columns, such as `{"z": "z_phot"}`.
        overrides: Changes to `SedSettings`, by dotted key.
        seed: The sampler's seed.
        out: Where to save the catalogue for `fit_relation`.
        progress: Is told how many objects are done, and of how many.
    """
    settings = resolve(SedSettings, {"preset": preset, "seed": seed}, overrides)
    grid_folder()
    given = read_hosts(source, black_holes, columns, settings, for_relation=out is not None)
    if out is not None:
        check_table_path(out, [each.source for each in given.inputs])
    provenance = Provenance(settings, given.inputs)

    cosmology, z = settings.cosmology.build(), np.array([host.z for host in given.hosts])
    distances_mpc, universe_gyr = cosmology.luminosity_distance(z).value, cosmology.age(z).value
    objects = []
    for host, distance, age in zip(given.hosts, distances_mpc, universe_gyr, strict=True):
        objects.append(replace(_fit_host(host, distance, age, settings), provenance=provenance))
        if progress:
            progress(len(objects), len(given.hosts))

    raised = Flags(dict.fromkeys(flag for mass in objects for flag in mass.flags))
    masses = StellarMasses(
        objects=objects, black_holes=given.black_holes, flags=raised, notes=given.notes, provenance=provenance
    )
    if out is not None:
        masses.write(out)
    return masses


def _fit_host(host: Host, distance_mpc: float, universe_gyr: float, settings: SedSettings) -> StellarMass:
    """The fit of the measured bands or, from a store, that of the corrected ones with the other beside it."""
    fit = partial(_fit_bands, host, distance_mpc=distance_mpc, universe_gyr=universe_gyr, settings=settings)
    measured = fit(host.measured)
    if host.corrected:
        mass = fit(host.corrected)
    elif host.message:
        unknown = Posterior(dict.fromkeys(QUANTITIES, np.array([math.nan])))
        doubts = Flags([flags.NOT_CORRECTED])
        mass = StellarMass(
            name=host.name, z=host.z, filters=measured.filters, posterior=unknown, flags=doubts
        )
    else:
        return measured
    shift = measured.log_mstar[1] - mass.log_mstar[1]
    return replace(mass, log_mstar_measured=measured.log_mstar, shift=shift)


def _sample(
    magnitudes: Sequence[Magnitude], z: float, distance_mpc: float, universe_gyr: float, settings: SedSettings
) -> MassDraws:
    filters = [band.filter for band in magnitudes]
    model = GalaxyModel(filters, z, distance_mpc, universe_gyr, deepest=settings.tau_5500[1])
    return mass_posterior([band.band(settings) for band in magnitudes], model, settings)


def _fit_bands(
    host: Host,
    magnitudes: Sequence[Magnitude],
    distance_mpc: float,
    universe_gyr: float,
    settings: SedSettings,
) -> StellarMass:
    sample = partial(_sample, magnitudes, host.z, distance_mpc, universe_gyr, settings)
    posterior, chi2, ess = sample()
    # For a Gaussian, this share in so thin a slice means a density of a quarter of the peak's.
    low, _, high = posterior.percentiles["log_mstar_formed"]
    to_edge = np.abs(posterior["log_mstar_formed"][:, None] - settings.log_mass).min(axis=1)
    at_edge = np.mean(to_edge < 0.1 * (high - low)) > 0.02
    reasons = constraint_flags(magnitudes, host.z)
    doubts = {
        flags.UNCONSTRAINED: reasons,
        **dict.fromkeys(reasons, True),
        flags.PRIOR_LIMITED: at_edge,
        flags.POOR_FIT: chi2 > chdtri(len(magnitudes), POOR_FIT_CHANCE),
        flags.FEW_SAMPLES: ess < settings.effective_samples,
    }
    return StellarMass(
        name=host.name,
        z=host.z,
        filters=[band.filter for band in magnitudes],
        posterior=RepeatedPosterior(posterior, sample),
        log_mstar_upper=float(posterior.quantiles("log_mstar", UPPER_LIMIT_LEVEL)),
        chi2=chi2,
        ess=ess,
        unconstrained=bool(reasons),
        flags=Flags.where(doubts),
    )
