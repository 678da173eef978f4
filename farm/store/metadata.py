"""Writes the Zarr hierarchy around the chunks: array metadata, coordinates and reductions."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from zarr.codecs import BytesCodec, Crc32cCodec, ZstdCodec

from farm.seeds import coordinates
from farm.store.chunks import ZSTD_LEVEL
from farm.store.files import present, sync, write_durably
from farm.store.manifest import Manifest, as_json

if TYPE_CHECKING:
    import xarray as xr


def write_skeleton(root: Path, manifest: Manifest) -> None:
    """Every cube with its coordinates, and all its cells pending."""
    for layout in manifest.layouts:
        group = zarr.create_group(root / layout.name, zarr_format=3)
        axes = {axis.name: axis for axis in layout.cube.axes}
        for variable in layout.variables.values():
            extra = tuple(map(len, variable.extra))
            _create_array(
                group,
                variable.name,
                [axis.name for axis in (*layout.cube.axes, *variable.extra)],
                {**variable.attrs, "units": variable.units, "long_name": variable.long_name},
                layout.cube.shape + extra,
                layout.block_shape + extra,
                np.dtype(variable.dtype),
            )
            axes.update({axis.name: axis for axis in variable.extra})
        for name, axis in axes.items():
            attrs = {"units": axis.units, "long_name": axis.long_name or name}
            _write_whole(group, name, [name], attrs, coordinates(axis))


def write_reduction(path: Path, dataset: xr.Dataset, attrs: Mapping[str, Any]) -> None:
    # Xarray finds coordinates that are not dimensions through this attribute.
    loose = " ".join(str(name) for name in dataset.coords if name not in dataset.dims)
    attributes = {**dataset.attrs, **attrs, **({"coordinates": loose} if loose else {})}
    group = zarr.create_group(path, zarr_format=3, attributes=as_json(attributes))
    for name, variable in dataset.variables.items():
        labels = {"units": "1", "long_name": str(name), **variable.attrs}
        _write_whole(group, str(name), list(map(str, variable.dims)), labels, variable.values)


def write_bare_root(root: Path, manifest: Manifest, staging: Path) -> None:
    """The root's attributes without its list of arrays, so that readers look at the arrays themselves."""
    attributes = {
        "format_version": manifest.format_version,
        "kind": manifest.settings["kind"],
        "settings": json.dumps(manifest.settings),
        "versions": json.dumps(manifest.versions),
    }
    bare = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    write_durably(root / "zarr.json", json.dumps(bare).encode(), staging)


def consolidate(root: Path, manifest: Manifest, staging: Path) -> None:
    """Rewrite the root's metadata, which lists every array: a stale one would hide new arrays."""
    write_bare_root(root, manifest, staging)
    for name in manifest.checksums:
        present(root / name)  # or Zarr would leave out what this host remembers as missing
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        warnings.filterwarnings("ignore", "Object at .* is not recognized")
        zarr.consolidate_metadata(root, zarr_format=3)
    sync(root / "zarr.json")


def _write_whole(
    group: zarr.Group, name: str, dims: Sequence[str], attrs: Mapping[str, Any], values: np.ndarray
) -> None:
    if values.dtype.kind in "UO":  # fixed-width text is not in Zarr's specification
        values = values.astype(np.dtypes.StringDType())
    chunks = tuple(max(1, length) for length in values.shape)
    _create_array(group, name, dims, attrs, values.shape, chunks, values.dtype)[...] = values


def _create_array(
    group: zarr.Group,
    name: str,
    dims: Sequence[str],
    attrs: Mapping[str, Any],
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    dtype: np.dtype,
) -> zarr.Array:
    return group.create_array(
        name,
        shape=shape,
        chunks=chunks,
        dtype=dtype,
        fill_value={"f": np.nan, "T": "", "b": False}.get(dtype.kind, 0),
        serializer="auto" if dtype.kind == "T" else BytesCodec(endian="little"),
        compressors=(ZstdCodec(level=ZSTD_LEVEL), Crc32cCodec()),
        chunk_key_encoding={"name": "default", "separator": "."},  # a third of the inodes of "/"
        dimension_names=dims,
        attributes=as_json(dict(attrs)),
        config={"write_empty_chunks": True},
    )
