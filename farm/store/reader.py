"""Reads a store. Nothing here imports the job, runs code from the store or unpickles."""

from __future__ import annotations

import json
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from google_crc32c import value as crc32c

from farm.errors import InputError
from farm.inference.provenance import Input
from farm.job import Arrays, Cells, Tile
from farm.releases import implied_settings
from farm.seeds import make_cells
from farm.settings import checksum, layered
from farm.store.blocks import Blocks
from farm.store.chunks import DamagedStore
from farm.store.files import MANIFEST, PREPARED, READY, RUNS, present, read_file
from farm.store.manifest import Manifest, refuse_newer
from farm.store.tally import Tally, count_cells

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Store:
    """A campaign's folder, as it was described when opened. It is also a job's `Results`.

    Attributes:
        path: The folder.
        manifest: Its settings, cubes and checksums, as storage/README.md specifies them.
    """

    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: str | Path | Store) -> Store:
        """The store in the folder `path`. Raises `InputError` for any other folder."""
        if isinstance(path, Store):
            return path
        root = Path(path).expanduser().resolve()
        # Damaged root metadata is for `farm verify` to report.
        version = 0
        with suppress(OSError, ValueError, KeyError, TypeError):
            version = int(json.loads((root / "zarr.json").read_bytes())["attributes"]["format_version"])
        refuse_newer(root, version)
        for _ in range(30):  # a driver is moving a finished change into place, which takes moments
            if not present(root / READY):
                return cls(root, Manifest.read(root))
            time.sleep(0.1)
        raise InputError(f"a change to {root} was interrupted; `farm resume` completes it")

    @property
    def kind(self) -> str:
        return self.manifest.settings["kind"]

    @property
    def implied_settings(self) -> dict[str, Any]:
        """What keeps the model of the release that made this store, where defaults have changed since."""
        return implied_settings(self.manifest.versions["agn-farm"], self.kind)

    @property
    def job_settings(self) -> dict[str, Any]:
        """The job's resolved settings, as its job file gave them."""
        return layered(self.implied_settings, self.manifest.settings)

    @property
    def settings(self) -> dict[str, Any]:
        """The job's resolved settings, with the thresholds of the latest reduction."""
        return {**self.job_settings, **(self.manifest.reduced_with or {})}

    @property
    def import_folder(self) -> Path | None:
        """Where a user's own job was imported from; never the store, whose files are only data."""
        if self.manifest.import_folder is None:
            return None
        folder = Path(self.manifest.import_folder).resolve()
        return None if folder.is_relative_to(self.path) else folder

    @property
    def runs(self) -> list[dict[str, Any]]:
        """Provenance: when, where and with which versions each driver worked on it."""
        with suppress(FileNotFoundError, ValueError):
            return json.loads(read_file(self.path / RUNS))
        return []

    def as_input(self, role: str) -> Input:
        """The store in a fit's provenance. The manifest has every reduction's checksum, so its own serves."""
        return Input(role, str(self.path), checksum(self.path / MANIFEST))

    def prepared(self) -> Arrays:
        try:
            present(self.path / PREPARED)
            with (self.path / PREPARED).open("rb") as file, np.load(file, allow_pickle=False) as archive:
                return dict(archive)
        except (FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError):
            raise DamagedStore(self.path / PREPARED, "missing or damaged") from None

    def blocks(self, cube: str = "") -> Blocks:
        for layout in self.manifest.layouts:
            if layout.name == cube:
                return Blocks(self.path, layout)
        raise InputError(f"{self.path} has no cube named {cube!r}")

    def tallies(self) -> dict[str, Tally]:
        return {layout.name: count_cells(self.blocks(layout.name)) for layout in self.manifest.layouts}

    def cells(self, indices: Mapping[str, Any], cube: str = "") -> Cells:
        """The cells at these positions: an index, or an array of them, for each axis by name."""
        grid = self.blocks(cube).layout.cube
        positions = np.broadcast_arrays(*(np.atleast_1d(indices[axis.name]) for axis in grid.axes))
        return make_cells(grid, self.settings["seed"], positions)

    def tiles(self, *variables: str, cube: str = "") -> Iterator[Tile]:
        """Stream the cube block by block, with `status` and these variables, checksums verified."""
        blocks = self.blocks(cube)
        for block in range(len(blocks.layout)):
            yield Tile(blocks.layout.where(block), blocks.read(block, ("status", *variables)))

    def tile_at(self, index: tuple[int, ...], *variables: str, cube: str = "") -> Tile:
        """The block that holds the cell at this position."""
        blocks = self.blocks(cube)
        block, _ = blocks.layout.locate(index)
        values = blocks.read_marked(block, blocks.read_mark(block), ["status", *variables])
        return Tile(blocks.layout.where(block), values)

    def dataset(self, group: str = "") -> xr.Dataset:
        """A cube or a reduction, read only where it is indexed."""
        import xarray as xr

        if group not in self.manifest.reductions:
            # Zarr reads a deleted chunk as fill values, and a stale one as data.
            for _, damage in self.blocks(group).damage(thorough=False):
                raise damage
        return xr.open_zarr(self.path, group=group or None, chunks=None)

    def reduction(self, name: str, partial: bool = False) -> xr.Dataset:
        """A reduction, in memory. One made from an incomplete cube is refused unless `partial`."""
        if name not in self.manifest.reductions:
            self.require_complete()
            raise InputError(f"{self.path} has no reduction {name!r}; `farm reduce` makes a job's reductions")
        if self.manifest.reduced_partial and not partial:
            raise InputError(
                f"{name!r} in {self.path} comes from an incomplete cube; run `farm resume` on it"
            )
        if damaged := self.damaged_files(f"{name}/"):
            raise DamagedStore(self.path / damaged[0], "missing or damaged")
        return self.dataset(name).load()

    def damaged_files(self, prefix: str = "") -> list[str]:
        """Metadata, coordinates, reductions and prepared arrays that differ from what was written."""

        def intact(name: str) -> bool:
            with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
                return crc32c(read_file(self.path / name)) == self.manifest.checksums[name]
            return False

        return [name for name in self.manifest.checksums if name.startswith(prefix) and not intact(name)]

    def stale_reductions(self) -> list[str]:
        """Groups that an earlier reduction wrote, and the manifest no longer lists."""
        found = []
        for folder in self.path.iterdir():
            with suppress(OSError, ValueError, KeyError, TypeError):
                if "reduced_with" in json.loads((folder / "zarr.json").read_bytes())["attributes"]:
                    found.append(folder.name)
        return sorted(set(found) - set(self.manifest.reductions))

    def require_kind(self, kind: str) -> None:
        if self.kind != kind:
            raise InputError(f"{self.path} holds a {self.kind} campaign, and this needs a {kind} one")

    def require_complete(self) -> None:
        if pending := sum(tally.pending for tally in self.tallies().values()):
            raise InputError(
                f"{self.path} is incomplete: {pending:,} cells have not run; finish it with "
                "`farm resume`, or reduce what there is with `farm reduce --partial`"
            )
