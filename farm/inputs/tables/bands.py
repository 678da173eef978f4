"""Each object's fluxes or magnitudes, from a table with a row for each filter or a column for each."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any, NamedTuple

import numpy as np

from farm.errors import InputError
from farm.inputs.tables.cells import ABOVE, split_unit
from farm.inputs.tables.columns import ERROR_WORDS, ColumnChoices, column_choices
from farm.inputs.tables.photometry import SPELLINGS, bundled_or, read_magnitudes, read_objects
from farm.inputs.tables.reader import Measured, MissingValues, UserTable, read_table
from farm.inputs.units import parse_unit

#: Without a unit, columns are magnitudes if all their values lie in this range, and most errors are under 1.
LIKE_MAGNITUDES = (10.0, 35.0)

#: The name of a JWST or HST filter, as it stands in `F444W_flux`, `e444w` or `m444w`.
_FILTER = re.compile(r"f?(\d{3,4}(?:w2|w|m|n|lp))", re.I)
_JANSKY = re.compile(r"(?<![a-z])(?:[nuµμm]|nano|micro)?(?:jy|jansky)\b", re.I)
_FLUX, _MAGNITUDE = {"f", "flux", "fnu"}, {"m", "mag", "magnitude", "ab", "abmag"}
_ERROR = {*ERROR_WORDS, "d", "df", "dm", "ef"}
_IMPLIED = {"jwst", "nircam", "miri", "hst", "host", "obs"}


@dataclass(frozen=True, slots=True)
class Measurement:
    """One band of one object: an AB magnitude or, with `is_flux`, a flux density in nJy.

    An error may be NaN. `is_limit` marks a non-detection, and `category` is Berger's, or empty.
    """

    filter: str
    value: float
    err_lo: float
    err_hi: float
    is_limit: bool = False
    is_flux: bool = False
    category: str = ""


class Galaxy(NamedTuple):
    """An object of a table, with the bands that it has values in."""

    name: str
    z: float
    bands: list[Measurement]


def read_galaxies(
    source: Any,
    is_filter: Callable[[str], bool],
    columns: ColumnChoices = None,
    missing: MissingValues = None,
    flux_unit: str | None = None,
) -> tuple[list[Galaxy], UserTable]:
    """The objects of a table or of the bundled `berger`, and the table, whose notes say what was skipped.

    `is_filter` says which names have a filter curve. `flux_unit` outranks the table's own.
    """
    choices = column_choices(columns)
    pattern = choices.pop("flux") if "*" in choices.get("flux", "") else "*"
    bands = {band: [] for key in choices if is_filter(band := re.sub("_(err.*|limit)$", "", key))}  # type: ignore[var-annotated]
    table = read_table(bundled_or(source), SPELLINGS | bands, choices, missing=missing)
    with table.sparing_skipped_rows():
        if not table.has("filter"):
            galaxies = _from_columns(table, _choose_bands(table, is_filter, pattern), flux_unit)
        elif bands or pattern != "*":
            raise InputError(f"{table.label} has a row for each filter, so --column cannot choose filters")
        else:
            galaxies = _from_rows(table, flux_unit)
    if not galaxies:
        raise InputError("; ".join([f"{table.label}: no row has a redshift and a measurement", *table.notes]))
    return galaxies, table


def _from_rows(table: UserTable, flux_unit: str | None) -> list[Galaxy]:
    is_flux = bool(flux_unit) or "flux" in table.chosen or (table.has("flux") and not table.has("host_mag"))
    categories = (
        [text.upper() for text in table.text("category")] if table.has("category") else [""] * len(table)
    )
    is_limit = table.flags("is_limit") | np.equal(categories, "D")
    if is_flux:
        found = _read_fluxes(table, "flux", flux_unit, is_limit)
    else:
        found = read_magnitudes(table, "host_mag", is_limit)
    sed_err = table.numbers("sed_err", default=np.nan)
    table.refuse(sed_err <= 0, "sed_err must be above zero")
    if is_flux:
        sed_err *= np.abs(found.value) * math.log(10) / 2.5
    err_lo, err_hi = np.where(sed_err > 0, sed_err, [found.err_lo, found.err_hi]).tolist()

    table.skip(np.isnan(found.value), "without a measurement")
    names, filters, z = read_objects(table)
    galaxies: dict[str, Galaxy] = {}
    for row in np.flatnonzero(table.kept).tolist():
        value, limit = float(found.value[row]), bool(found.limit[row])
        band = Measurement(filters[row], value, err_lo[row], err_hi[row], limit, is_flux, categories[row])
        galaxies.setdefault(names[row], Galaxy(names[row], float(z[row]), [])).bands.append(band)
    return list(galaxies.values())


def _from_columns(table: UserTable, bands: list[str], flux_unit: str | None) -> list[Galaxy]:
    z = table.numbers("z")
    table.refuse(z <= 0, "z must be above zero; if that stands for no value, name it with --missing")
    table.skip(np.isnan(z), "without a redshift")
    are_fluxes = _are_fluxes(table, bands, flux_unit)
    found = {
        band: _read_fluxes(table, band, flux_unit) if is_flux else read_magnitudes(table, band)
        for band, is_flux in are_fluxes.items()
    }
    table.skip(np.isnan([each.value for each in found.values()]).all(axis=0), "without a measurement")
    repeated = set(table.repeated_names())
    table.refuse([name in repeated for name in table.names], "the name is repeated; give each row its own")

    galaxies = {
        row: Galaxy(table.names[row], float(z[row]), []) for row in np.flatnonzero(table.kept).tolist()
    }
    for band, each in found.items():
        name, empty = band.upper(), table.kept & np.isnan(each.value)
        if empty.any():
            whose = "every object" if empty.sum() == len(galaxies) else table.describe(empty)
            table.notes.append(f"skipped {name}, which is empty, for {whose}")
        rows = np.flatnonzero(table.kept & ~empty)
        parts = rows, each.value[rows], each.err_lo[rows], each.err_hi[rows], each.limit[rows] != 0
        for row, value, err_lo, err_hi, limit in zip(*(part.tolist() for part in parts), strict=True):
            galaxies[row].bands.append(Measurement(name, value, err_lo, err_hi, limit, are_fluxes[band]))
    return list(galaxies.values())


class _Heading(NamedTuple):
    """What a heading says. `rest` has the words that tell a band's columns apart, such as an aperture."""

    band: str
    rest: str
    is_error: bool
    says_flux: bool
    says_magnitude: bool


def _understand(heading: str, is_filter: Callable[[str], bool] = lambda name: False) -> _Heading:
    name = _JANSKY.sub("flux", split_unit(heading)[0].replace("_", " "))
    spaced = re.sub("(flux|mag)(?=err)", r"\1 ", _FILTER.sub(r" f\1 ", name.lower()))
    words = re.findall(r"[^\W_]+", spaced)
    others = [word for word in words if word not in _FLUX | _MAGNITUDE | _ERROR | _IMPLIED]
    band = "_".join(others)
    if not is_filter(band):
        band = next(filter(_FILTER.fullmatch, others), band)
    rest = "" if band == "_".join(others) else "_".join(word for word in others if word != band)
    return _Heading(band, rest, *(not kind.isdisjoint(words) for kind in (_ERROR, _FLUX, _MAGNITUDE)))


def _choose_bands(table: UserTable, is_filter: Callable[[str], bool], pattern: str) -> list[str]:
    """Choose each filter's column and its error's, under the filter's name, and note the unknown filters."""
    meanings = [_understand(heading, is_filter) for heading in table.headings]

    def errors_of(index: int) -> list[int]:
        own = meanings[index]
        alike = [i for i, other in enumerate(meanings) if other.is_error and other[:2] == own[:2]]
        return [i for i in alike if meanings[i].says_magnitude == own.says_magnitude] or alike

    taken = {*table.chosen.values(), *(table.index(key) for key in ("z", "log_mbh") if table.has(key))}
    columns = defaultdict(list)
    for index, meaning in enumerate(meanings):
        if not meaning.is_error and index not in taken and fnmatch(table.headings[index], pattern):
            columns[meaning.band].append(index)
    unknown = [
        table.headings[indices[0]]
        for band, indices in columns.items()
        if not is_filter(band) and (_FILTER.fullmatch(band) or errors_of(indices[0]))
    ]
    if unknown:
        table.notes.append(
            f"skipped {', '.join(unknown)}: no such filter is known; name one with --column FILTER=COLUMN"
        )

    for band in [band for band in columns if is_filter(band) and band not in table.chosen]:
        # The plainest name wins; then a column with errors; then a flux, which may be negative.
        merits = {
            i: (not meanings[i].rest, bool(errors_of(i)), not meanings[i].says_magnitude)
            for i in columns[band]
        }
        best = [index for index, merit in merits.items() if merit == max(merits.values())]
        if len(best) > 1:
            raise InputError(
                f"{table.label}: several columns could be {band.upper()} ({table.listing(best)}); choose "
                f"with --column {band.upper()}=COLUMN, or for all filters as in --column 'flux=*_aper1'"
            )
        table.chosen[band] = best[0]
    bands = sorted(filter(is_filter, table.chosen), key=table.chosen.__getitem__)
    if not bands:
        raise InputError(
            f"{table.label} has neither a filter column nor columns named after filters, such as F356W; name "
            f"them with --column filter=COLUMN or --column F356W=COLUMN. The columns are {table.listing()}"
        )
    for band in bands:
        if len(errors := errors_of(table.chosen[band])) == 1:
            table.chosen.setdefault(f"{band}_err", errors[0])
    return bands


def _are_fluxes(table: UserTable, bands: list[str], flux_unit: str | None) -> dict[str, bool]:
    """For each band, whether its column holds fluxes and not magnitudes."""
    stated = {band: _understand(f"{table.heading(band)} {table.unit(band) or ''} _") for band in bands}
    are_fluxes = {band: not each.says_magnitude for band, each in stated.items()}
    if flux_unit and not any(are_fluxes.values()):
        raise InputError(f"{table.label} holds magnitudes, so leave out --flux-unit")
    bare = [
        band for band in bands if are_fluxes[band] and not stated[band].says_flux and not table.unit(band)
    ]
    if bare and not flux_unit:
        found = [table.measured(band) for band in bare]
        values, errors = np.array([(each.value, each.err_hi) for each in found]).swapaxes(0, 1)
        values = values[np.isfinite(values) & (values.round() != 99)]
        low, high = LIKE_MAGNITUDES
        if np.all((values > low) & (values < high)) and np.sum(errors > 1) <= np.sum(errors <= 1):
            table.notes.append(
                "took the filters' columns as AB magnitudes; if they are fluxes, give --flux-unit"
            )
            are_fluxes |= dict.fromkeys(bare, False)
    return are_fluxes


def _read_fluxes(table: UserTable, key: str, flux_unit: str | None, is_limit: Any = False) -> Measured:
    """A column of flux densities, in nJy. Where there are errors, a flux without one is missing."""
    found = table.measured(key)
    in_name = _JANSKY.search(table.heading(key).replace("_", " "))
    if not (unit := flux_unit or table.unit(key) or (in_name and in_name[0])):
        raise InputError(
            f"{table.label} does not state the unit of {table.heading(key)}; give --flux-unit, such as nJy "
            "or uJy, or put mag in the headings of magnitudes"
        )
    to_njy = error_to_njy = _njy_per(unit, table)
    if not flux_unit and table.has(f"{key}_err") and (own := table.unit(f"{key}_err")):
        error_to_njy = _njy_per(own, table)
    table.refuse(
        found.limit == ABOVE, f"{key} is given as brighter than a limit; write a non-detection as <5"
    )
    limit = np.logical_or(found.limit, is_limit)
    has_error = np.minimum(found.err_lo, found.err_hi) > 0
    usable = np.where(limit | ~has_error.any(), found.value > 0, has_error)
    table.refuse(
        usable & (found.value < -20 * found.err_hi) & (found.value % 1 == 0),
        f"{key} is far below zero; if that stands for no value, name it with --missing",
    )
    value = np.where(usable, found.value, np.nan) * to_njy
    return Measured(value, found.err_lo * error_to_njy, found.err_hi * error_to_njy, limit.astype(np.int8))


def _njy_per(unit: str, table: UserTable) -> float:
    hint = '--flux-unit as, for example, nJy, uJy or "10 nJy"'
    if not (parsed := parse_unit(unit, hint)).is_equivalent("Jy"):
        raise InputError(f"{table.label}: {unit} is not a flux density per frequency; give {hint}")
    return float(parsed.to("nJy"))
