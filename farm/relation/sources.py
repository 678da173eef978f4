"""From what a user names as a selection, to the selection itself."""

from __future__ import annotations

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from farm.errors import InputError
from farm.inference.provenance import Input
from farm.relation.census import read_census
from farm.relation.cuts import Cuts
from farm.relation.line_selection import LineSelection, Selection, from_line_cuts
from farm.relation.selection import from_campaign, from_cuts, ziparo_boundaries

if TYPE_CHECKING:
    import xarray as xr

    from farm.spectra.selection_function import SelectionFunction
    from farm.store import Store

SelectionSource: TypeAlias = "str | PathLike[str] | SelectionFunction | xr.Dataset"


def choose_selection(source: SelectionSource | None, cuts: Cuts, virial: bool) -> Selection:
    """That of "ziparo", a store, an exported file or a `SelectionFunction`; without one, that of `cuts`.

    `virial` says whether the masses that it is for are virial.
    """
    if source is None:
        return from_line_cuts(cuts) if virial and cuts.label else from_cuts(cuts)
    if cuts.label:
        raise InputError(f"give a selection function or limits ({cuts.label}), not both")
    if isinstance(source, str) and source == "ziparo":
        return ziparo_boundaries()
    store = open_store(source)
    if store and store.kind == "line-census":
        require_virial(virial)
        return read_census(store).selection
    from farm.spectra.selection_function import SelectionFunction

    function = source if isinstance(source, SelectionFunction) else SelectionFunction(source)
    record = store.as_input("selection") if store else Input.of("selection", source)
    return replace(from_campaign(function.dataset), source=record, note=function.note)


def check_place(selection: Selection, z: float, noise: float | None) -> None:
    """Refuse a mock survey's redshift or depth if a simulated selection does not reach it."""
    if isinstance(selection, LineSelection):
        return
    for name, value, grid in (("z", z, selection.z), ("noise", noise, selection.noise)):
        if value is not None and len(grid) > 1 and not grid[0] <= value <= grid[-1]:
            raise InputError(f"{name} = {value:g} is outside the selection's {grid[0]:g} to {grid[-1]:g}")


def open_store(source: object) -> Store | None:
    """The store, if `source` is the path of a folder."""
    if not isinstance(source, str | PathLike) or not Path(source).expanduser().is_dir():
        return None
    from farm.store import Store

    return Store.open(Path(source))


def require_virial(virial: bool) -> None:
    """Refuse a census for a model without lines."""
    if not virial:
        raise InputError("a census selects broad lines, so it needs virial masses (virial = true)")
