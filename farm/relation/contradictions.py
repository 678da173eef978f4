"""Rows that disagree with their selection or parent population, and models used out of place."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from farm.inputs.tables.reader import UserTable
from farm.relation import agn
from farm.relation.line_selection import LineSelection
from farm.relation.population import Population
from farm.relation.sample import Sample
from farm.relation.selection import MassSelection
from farm.relation.settings import FitSettings
from farm.relation.survey import Survey
from farm.text import counted

#: Where cuts leave less than this, Ω counts as zero.
_NO_CHANCE = 1e-6
#: Tables round their luminosities and widths by about this, dex.
_ROUNDING = 0.01


def check_rows(table: UserTable, survey: Survey, settings: FitSettings) -> bool:
    """Refuse rows that no fit could explain, skip those that their errors cannot, and name the rest.

    `survey` has every row of `table`. Returns whether the rows cast doubt on the selection itself.
    """
    sample, selection = survey.sample, survey.selection
    # Errors scatter a few objects of a large catalogue far; a sound one is refused once in a thousand times.
    reach = -ndtri(1e-3 / table.kept.sum())
    least_mstar = np.where(
        sample.mstar_is_limit, -np.inf, sample.log_mstar - reach * sample.mstar_errors[:, 0]
    )
    hosts = least_mstar, sample.log_mstar + reach * sample.mstar_errors[:, 1]
    if settings.method == "forward" and settings.population:
        _check_population(table, sample, settings.population, hosts)
    if selection is None:
        return False

    floor = np.full(len(sample), selection.log_mbh[0])
    if by_mass := selection.by_mass:
        for rows, reason in _undefined(sample, by_mass, hosts, settings.method == "forward"):
            table.refuse(rows, f"the selection function is undefined {reason}")
        table.notes += _stand_ins(sample[table.kept], by_mass)
        least = _least_masses(sample, by_mass, least_mstar)
        table.refuse(
            sample.log_mbh + reach * sample.mbh_errors[:, 1] < least,
            f"the selection ({selection.label}) is zero at such a log_mbh; remove the rows or relax it",
        )
        floor = least if by_mass is selection else floor
    shortfall = (floor - sample.log_mbh) / survey.mbh_errors[:, 1]
    if isinstance(selection, LineSelection):
        shortfall = np.where(sample.has_line, _line_shortfall(sample, selection), shortfall)

    impossible = table.kept & (shortfall > reach)
    table.skip(impossible, f"that the selection ({selection.label}) could not have let in")
    if (below := table.kept & (shortfall > 0)).any():
        table.notes.append(
            f"kept {counted(below.sum(), 'row')} below the selection ({selection.label}), as errors allow: "
            + table.describe(below, most=10)
        )
    return bool(impossible.any() or below.sum() > (table.kept & sample.detected).sum() / 2)


def _check_population(
    table: UserTable, sample: Sample, population: Population, hosts: tuple[np.ndarray, np.ndarray]
) -> None:
    low, high = population.range
    key = "population.flat" if population.flat else "population.log_mstar"
    reason = f"log_mstar lies outside the parent population, {low:g} to {high:g}; widen {key}"
    table.refuse((hosts[1] < low) | (hosts[0] > high), reason)
    low, high = population.redshifts
    if not population.flat and (beyond := table.kept & ((sample.z < low) | (sample.z > high))).any():
        advice = "; a local sample needs its hosts fitted" if np.median(sample.z[table.kept]) < 1 else ""
        table.notes.append(
            f"the mass function spans z = {low:g} to {high:g}, and is held at the nearer end for "
            f"{counted(beyond.sum(), 'row')}{advice}"
        )


def _undefined(
    sample: Sample, selection: MassSelection, hosts: tuple[np.ndarray, np.ndarray], whole_map: bool
) -> Iterator[tuple[np.ndarray, str]]:
    """Rows that lie where a simulated selection knows nothing, and where that is."""
    for name, values, grid in (("z", sample.z, selection.z), ("noise", sample.noise, selection.noise)):
        if len(grid) > 1:
            outside = (values < grid[0] * (1 - 1e-6)) | (values > grid[-1] * (1 + 1e-6))
            yield outside, f"outside {name} = {grid[0]:g} to {grid[-1]:g}; extend its grid"
    if len(grid := selection.log_mstar) > 1:
        outside = (hosts[1] < grid[0]) | (hosts[0] > grid[-1])
        yield outside, f"outside log_mstar = {grid[0]:g} to {grid[-1]:g}; extend its grid"
    if whole_map:
        reason = (
            f"beyond log_mbh = {selection.log_mbh[0]:g} to {selection.log_mbh[-1]:g}, as it has "
            "not reached 0 and 1 there; extend its grid, as jobs/survey.toml does"
        )
        yield selection.at(selection.undefined, sample.log_mstar, sample.z, sample.noise) > 0, reason


def _least_masses(sample: Sample, selection: MassSelection, least_mstar: np.ndarray) -> np.ndarray:
    """Leniently: for the lightest host that the errors allow, and the deepest of unknown depths."""
    floors = selection.least_mass(_NO_CHANCE)
    deepest = np.where(np.isnan(sample.noise), selection.noise[0], sample.noise)
    hosts = sample.log_mstar, np.maximum(least_mstar, selection.log_mstar[0])
    return np.min([selection.at(floors, host, sample.z, deepest) for host in hosts], axis=0)


def _line_shortfall(sample: Sample, selection: LineSelection) -> np.ndarray:
    """By how many σ each line misses a cut. A census's completeness has no edge to miss."""
    if not selection.on_measured:
        return np.zeros(len(sample))
    luminosity_error, width_error = np.maximum(sample.line_errors, _ROUNDING).T
    too_faint = agn.log_luminosity(selection.faint[0, 0]) - sample.log_luminosity
    # The line is at the least width where its luminosity is that of the window's bright end.
    brightest = agn.log_luminosity(
        np.polyval(np.polyfit(selection.log_mbh, selection.narrow[0], 1), sample.log_mbh)
    )
    too_narrow = agn.log_fwhm(sample.log_mbh, brightest) - agn.log_fwhm(sample.log_mbh, sample.log_luminosity)
    return np.maximum(too_faint / luminosity_error, too_narrow / width_error) - 1e-6


def _stand_ins(sample: Sample, selection: MassSelection) -> Iterator[str]:
    """Notes on where a simulated selection is used at a redshift or depth that is not the objects' own."""
    if len(selection.log_mstar) > 1 and len(selection.z) == 1:
        yield f"the selection has one redshift, {selection.z[0]:g}, and every object uses it"
    if len(selection.log_mstar) > 1 and len(selection.noise) == 1 and np.isfinite(sample.noise).any():
        yield f"the selection has one depth, {selection.noise[0]:g}, and every object uses it"
