"""A selection function as a flat ECSV or FITS table, with one row a grid point."""

import math
from pathlib import Path

import numpy as np
import xarray as xr

from farm.errors import InputError
from farm.inputs.tables.writer import check_output_path

AXES = ("z", "noise", "log_mstar", "log_mbh")
_FORMATS = {".ecsv": "ascii.ecsv", ".fits": "fits"}
#: Columns that do not depend on the black hole's mass, and so repeat along it.
_PER_HOST = ("false_positive", "n_control", "boundary")


def _format(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: a selection function is a store, or a file that ends in .ecsv or .fits")
    return _FORMATS[path.suffix.lower()]


def write_selection(selection: xr.Dataset, path: Path, overwrite: bool) -> None:
    from astropy.table import Column, Table

    file_format = _format(path)
    path = check_output_path(path, list(_FORMATS))
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; choose another name, or pass overwrite=True")
    table = Table(
        meta={("HIERARCH " if file_format == "fits" else "") + k: v for k, v in selection.attrs.items()}
    )
    for name in (*AXES, *selection.data_vars):
        column = selection[name].variable.set_dims(selection.p_detect.sizes)
        table[name] = Column(
            # FITS would take single bytes for booleans, and has no logarithmic units.
            column.values.ravel().astype(np.promote_types(column.dtype, np.int16)),
            unit=column.attrs.get("units") if name == "noise" else None,
            description=column.attrs.get("long_name"),
        )
    table.write(path, format=file_format, overwrite=overwrite)


def read_selection(path: Path) -> xr.Dataset:
    from astropy.table import Table

    file_format = _format(path)
    try:
        table = Table.read(path, format=file_format)
        columns = {
            name: np.ma.getdata(table[name]).astype(table[name].dtype.newbyteorder("="))
            for name in table.colnames
        }
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot read {path} as a selection function: {error}") from None
    if missing := [name for name in (*AXES, "p_detect") if name not in columns]:
        raise InputError(f"{path} has no column {missing[0]}; write it with SelectionFunction.export")

    points = np.column_stack([columns.pop(name) for name in AXES])
    coords = {name: np.unique(values) for name, values in zip(AXES, points.T, strict=True)}
    shape, order = tuple(map(len, coords.values())), np.lexsort(points.T[::-1])
    if not 0 < len(points) == math.prod(shape) or not np.diff(points[order], axis=0).any(axis=1).all():
        raise InputError(f"{path} must have exactly one row for each combination of {', '.join(AXES)}")
    selection = xr.Dataset(coords=coords, attrs={key.lower(): value for key, value in table.meta.items()})
    for name, values in columns.items():
        grid = np.asarray(values)[order].reshape(shape)
        selection[name] = (AXES[:-1], grid[..., 0]) if name.startswith(_PER_HOST) else (AXES, grid)
    return selection
