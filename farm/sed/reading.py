"""What `fit-sed` takes from its inputs: the hosts, their black holes, and an account of both."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from farm.errors import InputError
from farm.inference.provenance import Input
from farm.inference.result import Result
from farm.inputs.tables.bands import read_galaxies
from farm.inputs.tables.black_holes import read_black_holes
from farm.inputs.tables.columns import ColumnChoices, column_choices
from farm.inputs.tables.photometry import BUNDLED, SPELLINGS, bundled_or
from farm.inputs.tables.reader import MissingValues, UserTable, read_table
from farm.sed.bands import is_filter
from farm.sed.hosts import Host, with_usable_bands
from farm.sed.settings import SedSettings


@dataclass
class Given:
    """The objects to fit, what was skipped or assumed, what was read, and the black holes by name."""

    hosts: list[Host]
    notes: list[str]
    inputs: list[Input]
    black_holes: dict[str, list[float]] = field(default_factory=dict)


def read_hosts(
    source: Any,
    black_holes: Any,
    columns: ColumnChoices,
    missing: MissingValues,
    flux_unit: str | None,
    settings: SedSettings,
) -> Given:
    """Read the arguments of `fit_sed` that have these names."""
    choices = column_choices(columns)
    if hasattr(source, "require_kind") or _is_folder(source):
        # A table's fit is spared these imports.
        from farm.sed.stored import hosts_of_store
        from farm.store import Store

        if flux_unit or ((choices or missing) and black_holes is None):
            raise InputError(
                "a store takes no --flux-unit, and --column and --missing only for --black-holes TABLE"
            )
        store = Store.open(source)
        given = Given(*hosts_of_store(store, settings), [store.as_input("store")])
    else:
        # With a table of black holes, the choices that are about them are for that table.
        own = {key: choices.pop(key) for key in [*choices] if black_holes is None or not _of_holes(key)}
        given = _read_table(source, own, missing, flux_unit, carry_holes=black_holes is None)

    given.hosts, skipped = with_usable_bands(given.hosts)
    given.notes += [f"{note} {some(names)}" for note, names in skipped.items()]
    if not given.hosts:
        raise InputError("; ".join([f"{given.inputs[0].source} has nothing to fit", *given.notes]))
    if bare := [
        f"{host.name} {band.filter}"
        for host in given.hosts
        for band in host.measured
        if not (band.is_limit or band.err_lo > 0)
    ]:
        given.notes.append(
            f"{len(bare)} bands without an error took {settings.default_err_mag:g} mag: {some(bare)}"
        )
    if black_holes is not None:
        _join_black_holes(given, black_holes, choices, missing)
    return given


def _read_table(
    source: Any, choices: dict[str, str], missing: MissingValues, flux_unit: str | None, carry_holes: bool
) -> Given:
    rows = source.photometry() if callable(getattr(source, "photometry", None)) else source
    galaxies, table = read_galaxies(rows, is_filter, choices, missing, flux_unit)
    holes = read_black_holes(table) if carry_holes and table.has("log_mbh") else {}
    hosts = [Host(*galaxy) for galaxy in galaxies]
    behind = source.provenance.inputs if isinstance(source, Result) else ()
    return Given(hosts, table.notes, [_input("photometry", source, table), *behind], holes)


def _join_black_holes(given: Given, source: Any, choices: dict[str, str], missing: MissingValues) -> None:
    table = read_table(bundled_or(source), SPELLINGS, choices, missing=missing)
    names = {host.name for host in given.hosts}
    # The rows of other objects are not needed, whatever they hold.
    table.kept &= [name in names for name in table.text("name")]
    given.black_holes = read_black_holes(table)
    if not given.black_holes:
        raise InputError(
            f"no black hole with a mass ({some(table.names, 3)}) has the name of a host "
            f"({some([host.name for host in given.hosts], 3)}); spell them alike"
        )
    given.notes += table.notes
    given.inputs.append(_input("black holes", source, table))


def _input(role: str, source: Any, table: UserTable) -> Input:
    if isinstance(source, str) and source in BUNDLED:
        return Input(role, source, None, table.columns_used)
    return Input.of(role, bundled_or(source), table.columns_used)


def _is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(bundled_or(source)).expanduser().is_dir()


def _of_holes(key: str) -> bool:
    return key.startswith(("log_mbh", "noise"))


def some(names: Sequence[str], most: int = 20) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
