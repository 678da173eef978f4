"""The store's description of itself: enough to read, check and rebuild it without the job's code."""

import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from farm.errors import InputError
from farm.job import Axis, Cube, Variable
from farm.seeds import coordinates
from farm.store.files import MANIFEST, read_file
from farm.store.layout import Layout

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Manifest:
    """Each field is specified in storage/README.md."""

    settings: dict[str, Any]
    identity: dict[str, Any]
    layouts: tuple[Layout, ...]
    versions: dict[str, str]
    import_folder: str | None = None
    reduced_with: dict[str, Any] | None = None
    reduced_partial: bool = False
    reductions: list[str] = field(default_factory=list)
    checksums: dict[str, int] = field(default_factory=dict)
    #: Not stored: the settings that a job moves from their defaults.
    chosen: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def format_version(self) -> int:
        """A store of format 1 stays so until it grows, which rewrites every chunk."""
        return FORMAT_VERSION if self.layouts[0].stamp else 1

    def to_bytes(self) -> bytes:
        fields = {**vars(self), "layouts": [describe_layout(layout) for layout in self.layouts]}
        del fields["chosen"]
        return json.dumps({"format_version": self.format_version, **fields}, indent=1).encode()

    @classmethod
    def read(cls, root: Path) -> "Manifest":
        try:
            fields = json.loads(read_file(root / MANIFEST))
            refuse_newer(root, fields.pop("format_version"))
            if not all(name.isidentifier() for name in fields["reductions"]):
                raise ValueError("a reduction has an invalid name")
            return cls(**{**fields, "layouts": tuple(map(_layout, fields["layouts"]))})
        except (FileNotFoundError, NotADirectoryError):
            why = "is not a farm store" if root.exists() else "does not exist"
            raise InputError(f"{root} {why}; name the folder that `farm run` wrote") from None
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{root / MANIFEST} is damaged ({error!r}); restore it from a copy") from None


def refuse_newer(root: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{root} has store format {version}, and this agn-farm reads up to {FORMAT_VERSION}; upgrade it"
        )


def as_json(value: Any) -> Any:
    """`value` as it is after a trip through a file, so that old and new compare alike."""
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def stamped(layout: Layout, identity: dict[str, Any]) -> Layout:
    """The same stamp means the same cells in the same places of a chunk."""
    places = {**describe_layout(layout), "seconds_per_cell": None}
    text = json.dumps([identity, places], sort_keys=True)
    return replace(layout, stamp=hashlib.blake2b(text.encode(), digest_size=8).hexdigest())


def describe_layout(layout: Layout) -> dict[str, Any]:
    return {
        "name": layout.name,
        "stamp": layout.stamp,
        "seconds_per_cell": layout.cube.seconds_per_cell,
        **({"early": True} if layout.cube.early else {}),
        "block_shape": list(layout.block_shape),
        "axes": [_describe_axis(axis) for axis in layout.cube.axes],
        "variables": [describe_variable(variable) for variable in layout.cube.variables],
    }


def describe_variable(variable: Variable) -> dict[str, Any]:
    extra = [_describe_axis(axis) for axis in variable.extra]
    dtype = np.dtype(variable.dtype).name
    return as_json({**vars(variable), "dtype": dtype, "extra": extra, "attrs": dict(variable.attrs)})


def _describe_axis(axis: Axis) -> dict[str, Any]:
    values = coordinates(axis)
    counts = values.dtype.kind == "i" and np.array_equal(values, np.arange(len(values)))
    fields = {key: value for key, value in vars(axis).items() if key != "renewable"}
    return as_json({**fields, "values": len(values) if counts else values})


def _axis(fields: dict[str, Any]) -> Axis:
    values = fields["values"]
    return Axis(**{**fields, "values": range(values) if isinstance(values, int) else values})


def _layout(fields: dict[str, Any]) -> Layout:
    variables = tuple(
        Variable(**{**variable, "extra": tuple(map(_axis, variable["extra"]))})
        for variable in fields["variables"]
    )
    axes = tuple(map(_axis, fields["axes"]))
    cube = Cube(axes, variables, fields["seconds_per_cell"], fields["name"], early="early" in fields)
    # These become paths, and a store from elsewhere must not lead out of its folder.
    if not all(name.isidentifier() for name in (cube.name or "root", *(each.name for each in variables))):
        raise ValueError("a cube or variable has an invalid name")
    if not re.fullmatch("([0-9a-f]{16})?", stamp := fields.get("stamp", "")):
        raise ValueError("a cube has an invalid stamp")
    return Layout(cube, tuple(fields["block_shape"]), stamp)
