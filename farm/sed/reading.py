"""What `fit-sed` takes from its inputs: the hosts, their black holes, and an account of both."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farm.errors import InputError
from farm.inference.provenance import Input
from farm.inputs.tables.black_holes import read_black_holes
from farm.inputs.tables.photometry import bundled_or, open_photometry, read_photometry
from farm.inputs.tables.reader import ColumnChoices, column_choices
from farm.sed.hosts import Host, hosts_of_store, hosts_of_table
from farm.sed.settings import SedSettings
from farm.store import Store


@dataclass(frozen=True)
class Given:
    """The objects to fit, their black holes by name, what was skipped or assumed, and what was read."""

    hosts: list[Host]
    black_holes: dict[str, list[float]]
    notes: list[str]
    inputs: list[Input]


def read_hosts(
    source: Any, black_holes: Any, columns: ColumnChoices, settings: SedSettings, for_relation: bool
) -> Given:
    """Read `fit_sed`'s arguments. `for_relation` asks for a note on hosts without a black hole."""
    choices = column_choices(columns)
    holes: dict[str, list[float]] = {}
    notes = []
    if isinstance(source, Store) or _is_folder(source):
        if choices and black_holes is None:
            raise InputError("a store has no columns to choose; --column is then for --black-holes TABLE")
        store = Store.open(source)
        hosts, inputs = hosts_of_store(store, settings), [store.as_input("store")]
    else:
        # With a table of black holes, the choices that are about them are for that table.
        own = {key: choices.pop(key) for key in [*choices] if black_holes is None or not _of_holes(key)}
        table = open_photometry(source, own)
        photometry = read_photometry(table)
        hosts = hosts_of_table(photometry)
        if skipped := photometry.skipped:
            notes.append(f"skipped {len(skipped)} rows without a filter, z or host_mag: {_some(skipped)}")
        if black_holes is None and table.has("log_mbh"):
            holes = read_black_holes(table)
        inputs = [Input.of("photometry", bundled_or(source), table.columns_used)]

    if black_holes is not None:
        table = open_photometry(black_holes, choices)
        holes = read_black_holes(table)
        inputs.append(Input.of("black holes", bundled_or(black_holes), table.columns_used))
        if not any(host.name in holes for host in hosts):
            raise InputError(
                f"no name in the table of black holes ({_some(list(holes), 3)}) is that of a host "
                f"({_some([host.name for host in hosts], 3)}); spell them alike"
            )

    notes += [f"{host.name} has no corrected mass. {host.message}" for host in hosts if host.message]
    if bare := [f"{host.name} {band.filter}" for host in hosts for band in host.measured if band.lacks_error]:
        notes.append(
            f"{len(bare)} magnitudes without an error took {settings.default_err_mag:g} mag: {_some(bare)}"
        )
    alone = [host.name for host in hosts if host.name not in holes]
    if alone and (for_relation or black_holes is not None):
        notes.append(
            f"{len(alone)} objects have no black-hole mass, which fit-relation needs (give it with "
            f"--black-holes TABLE): {_some(alone)}"
        )
    return Given(hosts, holes, notes, inputs)


def _is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(bundled_or(source)).expanduser().is_dir()


def _of_holes(key: str) -> bool:
    return key.startswith(("log_mbh", "noise"))


def _some(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
