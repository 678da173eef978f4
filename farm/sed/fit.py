"""Stellar masses from photometry or from a host-bias store: Berger et al., §2.4 and §4.3."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import chdtri

from farm.errors import InputError
from farm.inputs.tables.black_holes import read_black_holes
from farm.inputs.tables.photometry import bundled_or, read_photometry
from farm.inputs.tables.reader import ColumnChoices, column_choices
from farm.inputs.tables.writer import check_table_path
from farm.sed.hosts import Host, Magnitude, constraint_flags, hosts_of_store, hosts_of_table
from farm.sed.library import grid_folder
from farm.sed.masses import StellarMass, StellarMasses
from farm.sed.model import GalaxyModel
from farm.sed.posterior import UPPER_LIMIT_LEVEL, MassPosterior, mass_posterior
from farm.sed.settings import SedSettings, sed_settings

#: A fit is poor if its best χ² is this unlikely, with a degree of freedom for each band.
POOR_FIT_CHANCE = 1e-3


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
    """Fit each object of a photometry table, of the bundled `berger`, or of a host-bias store.

    A table is a path, an astropy Table, a DataFrame or a dict of arrays. Black-hole masses are carried
    from it into the catalogue, or joined by name from the table `black_holes`. `overrides` changes
    `SedSettings`, `out` saves the catalogue, and `progress` is told the objects done and their number.
    """
    settings = sed_settings(preset, {**(overrides or {}), **({} if seed is None else {"seed": seed})})
    inputs = [bundled_or(table) for table in (source, black_holes) if isinstance(table, str | os.PathLike)]
    if out is not None:
        check_table_path(out, inputs)
    grid_folder()
    hosts, masses_by_name, notes = _read(source, black_holes, columns, settings)

    cosmology, z = settings.cosmology.build(), np.array([host.z for host in hosts])
    objects = []
    for host, distance_mpc, universe_gyr in zip(
        hosts, cosmology.luminosity_distance(z).value, cosmology.age(z).value, strict=True
    ):
        objects.append(_fit_host(host, distance_mpc, universe_gyr, settings))
        if progress:
            progress(len(objects), len(hosts))

    notes += _notes(hosts, masses_by_name, settings, joined=black_holes is not None or out is not None)
    masses = StellarMasses(objects, settings, notes, masses_by_name, inputs)
    if out is not None:
        masses.write(out)
    return masses


def _read(
    source: Any, black_holes: Any, columns: ColumnChoices, settings: SedSettings
) -> tuple[list[Host], dict[str, list[float]], list[str]]:
    """The objects, their black holes, and what was skipped."""
    # A choice of column is for the black holes' table if it is about them, or if that is the only table.
    choices = column_choices(columns)
    is_store = hasattr(source, "require_kind") or (
        isinstance(source, str | os.PathLike) and Path(bundled_or(source)).expanduser().is_dir()
    )
    theirs = {key: choices[key] for key in choices if is_store or key.startswith(("log_mbh", "noise"))}
    if is_store:
        if choices and black_holes is None:
            raise InputError("a store has no columns to choose; --column is then for --black-holes TABLE")
        hosts, notes = hosts_of_store(source, settings), []
    else:
        photometry = read_photometry(source, {key: choices[key] for key in choices if key not in theirs})
        hosts, skipped = hosts_of_table(photometry), photometry.skipped
        notes = (
            [f"skipped {len(skipped)} rows without a filter, z or host_mag: {_some(skipped)}"]
            if skipped
            else []
        )
    if black_holes is None:
        return hosts, {} if is_store else read_black_holes(source, choices, required=False), notes
    joined = read_black_holes(black_holes, theirs)
    if not any(host.name in joined for host in hosts):
        raise InputError(
            f"no name in the table of black holes ({_some(list(joined), 3)}) is that of a host "
            f"({_some([host.name for host in hosts], 3)}); spell them alike"
        )
    return hosts, joined, notes


def _some(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _notes(
    hosts: Sequence[Host], black_holes: Mapping[str, Any], settings: SedSettings, joined: bool
) -> list[str]:
    notes = [f"{host.name} has no corrected mass. {host.message}" for host in hosts if host.message]
    if bare := [f"{host.name} {band.filter}" for host in hosts for band in host.measured if band.lacks_error]:
        notes.append(
            f"{len(bare)} magnitudes without an error took {settings.default_err_mag:g} mag: {_some(bare)}"
        )
    if joined and (alone := [host.name for host in hosts if host.name not in black_holes]):
        notes.append(
            f"{len(alone)} objects have no black-hole mass, which fit-relation needs (give it with "
            f"--black-holes TABLE): {_some(alone)}"
        )
    return notes


def _fit_host(host: Host, distance_mpc: float, universe_gyr: float, settings: SedSettings) -> StellarMass:
    filters = [band.filter for band in host.measured]
    model = GalaxyModel(filters, host.z, distance_mpc, universe_gyr, deepest=settings.tau_5500[1])

    def fit(magnitudes: Sequence[Magnitude]) -> StellarMass:
        posterior = mass_posterior([band.band(settings) for band in magnitudes], model, settings)
        return _summary(host, magnitudes, posterior, settings)

    measured = fit(host.measured)
    if host.corrected:
        mass = fit(host.corrected)
    elif host.message:
        mass = StellarMass(host.name, host.z, filters, flags=["not_corrected"])
    else:
        return measured
    return replace(
        mass, log_mstar_measured=measured.log_mstar, shift=measured.log_mstar[1] - mass.log_mstar[1]
    )


def _summary(
    host: Host, magnitudes: Sequence[Magnitude], posterior: MassPosterior, settings: SedSettings
) -> StellarMass:
    *log_mstar, upper = posterior.quantiles("log_mstar", (0.16, 0.5, 0.84, UPPER_LIMIT_LEVEL))
    formed = posterior.quantiles("log_mstar_formed")
    chi2 = max(float(posterior["chi2"].min()), 0.0)
    # For a Gaussian, this share in so thin a slice means a density of a quarter of the peak's.
    to_edge = np.abs(posterior["log_mstar_formed"][:, None] - settings.log_mass).min(axis=1)
    at_edge = posterior.weights @ (to_edge < 0.1 * (formed[2] - formed[0])) > 0.02
    reasons = constraint_flags(magnitudes, host.z)
    doubts = {
        "unconstrained": bool(reasons),
        **dict.fromkeys(reasons, True),
        "prior_limited": at_edge,
        "poor_fit": chi2 > chdtri(len(magnitudes), POOR_FIT_CHANCE),
        "few_samples": posterior.effective_samples < settings.effective_samples,
    }
    return StellarMass(
        name=host.name,
        z=host.z,
        filters=[band.filter for band in magnitudes],
        log_mstar=log_mstar,
        log_mstar_formed=formed,
        log_mstar_upper=upper,
        age_gyr=posterior.quantiles("age_gyr"),
        tau_5500=posterior.quantiles("tau_5500"),
        chi2=chi2,
        ess=posterior.effective_samples,
        unconstrained=bool(reasons),
        flags=[flag for flag, holds in doubts.items() if holds],
    )
