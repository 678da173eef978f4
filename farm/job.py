"""The Job protocol: what a kind of campaign tells the engine, and what it gets back."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from farm.settings import Settings, fingerprint

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from farm.figures import Part

PENDING, DONE, FAILED = 0, 1, 2

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Axis:
    """A dimension of a cube.

    Attributes:
        name: An identifier.
        values: Distinct numbers or labels.
        units: The unit of the values, as astropy spells it.
        long_name: What they are, in words.
        details: For each label, the JSON values that it stands for (a target's redshift and magnitudes).
            A store refuses a label whose details have changed, and grows for a new label.
        renewable: Compute such a label's cells again, in place of refusing it.
    """

    name: str
    values: Sequence[Any] | np.ndarray
    units: str = "1"
    long_name: str = ""
    details: Sequence[Any] | None = None
    renewable: bool = False

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True, eq=False)
class Variable:
    """One output of each cell.

    Attributes:
        name: An identifier.
        units: Its unit, or "1".
        long_name: What it is, in words.
        dtype: A NumPy type of floats, integers or booleans.
        extra: The axes of an output that is an array.
        attrs: Further attributes of the stored variable.
    """

    name: str
    units: str
    long_name: str
    dtype: str = "float32"
    extra: tuple[Axis, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def pending(self, shape: tuple[int, ...]) -> np.ndarray:
        """What cells of this shape hold until they are done: NaN, or 0 for integers and booleans."""
        fill = np.nan if np.dtype(self.dtype).kind == "f" else 0
        return np.full(shape + tuple(map(len, self.extra)), fill, self.dtype)


@dataclass(frozen=True, eq=False)
class Cube:
    """A grid of cells.

    Attributes:
        axes: Its dimensions.
        variables: What each cell gives.
        seconds_per_cell: A rough cost on one core. It sizes blocks and never changes a result.
        name: The group that it is stored in. The one cube without a name is the store's root.
        together: So many of the last axes share a costly set-up, and `farm plan` times them whole.
        early: Start it before the other cubes, whose cells can reuse its own through `Job.results`.
    """

    axes: tuple[Axis, ...]
    variables: tuple[Variable, ...]
    seconds_per_cell: float
    name: str = ""
    together: int = 0
    early: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Cells:
    """A flat batch of one cube's cells. Every array has one entry a cell.

    `seeds` (uint64) follow from the campaign's seed and each cell's `coords`. `indices` are positions
    on the axes: good for looking things up, but they shift when a campaign grows.
    """

    cube: str
    coords: Arrays
    indices: Arrays
    seeds: np.ndarray

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, which: slice | np.ndarray) -> Cells:
        return Cells(
            self.cube,
            {name: values[which] for name, values in self.coords.items()},
            {name: values[which] for name, values in self.indices.items()},
            self.seeds[which],
        )

    def rng(self, cell: int) -> np.random.Generator:
        """A fresh generator of that cell's own random stream."""
        return np.random.default_rng(int(self.seeds[cell]))


def encoded(text: str, axis: Axis) -> np.ndarray:
    """Text for a "uint8" variable with that extra axis, cut to its length. Cubes hold only numbers."""
    return np.frombuffer(text.encode(errors="replace")[: len(axis)].ljust(len(axis), b"\0"), np.uint8)


def decoded(texts: np.ndarray) -> list[str]:
    """Rows of `encoded` bytes as text."""
    return [row.tobytes().rstrip(b"\0").decode(errors="ignore") for row in texts]


def described(dims: str | Sequence[str], values: ArrayLike, units: str, long_name: str) -> tuple[Any, ...]:
    """A variable or coordinate of an xarray Dataset, with the labels that every one has to have."""
    return dims, np.asarray(values), {"units": units, "long_name": long_name}


@dataclass(frozen=True, eq=False)
class Tile:
    """A box of a cube: one slice an axis, and the `values` there, `status` among them."""

    where: tuple[slice, ...]
    values: Arrays


class Results(Protocol):
    """What a reduction reads. Only cells whose `status` is `DONE` hold measurements."""

    def tiles(self, *variables: str, cube: str = "") -> Iterator[Tile]:
        """Stream the whole cube in boxes of bounded size. Any axis may be split between tiles."""

    def tile_at(self, index: tuple[int, ...], *variables: str, cube: str = "") -> Tile:
        """The one of those boxes that holds this cell."""

    def dataset(self, group: str = "") -> xr.Dataset:
        """A cube, read only where it is indexed."""

    def cells(self, indices: Mapping[str, Any], cube: str = "") -> Cells:
        """The cells at these positions: an index, or an array of them, for each axis by name."""


class JobSettings(Settings):
    """What every job file has."""

    kind: str = Field(description="The kind of campaign")
    seed: int = Field(ge=0, lt=2**63, description="With a cell's coordinates, fixes its random numbers")


JS = TypeVar("JS", bound=JobSettings)


class Job(ABC, Generic[JS]):
    """A kind of campaign. Construction is cheap, since the driver and every worker do it.

    Args:
        settings: The job file, as the class's own `Settings` model.
        prepared: What `prepare` gave, when it comes from a store.

    Attributes:
        results: The store that the job came from, if any. A cell that is done there can be read back.
        earlier: What `prepare` gave last time, for a job that sets `prepares_afresh`.
    """

    #: The model of the job file.
    Settings: type[JS]
    #: The least job file that runs, less `kind` and `seed`. `farm init` starts from it.
    example: ClassVar[Mapping[str, Any]] = {}
    #: Top-level settings that only lay out the axes (or are in their `details`), and so may grow.
    axis_settings: ClassVar[tuple[str, ...]] = ()
    #: Top-level settings that only `reduce` reads, and so may change after the run.
    reduction_settings: ClassVar[tuple[str, ...]] = ()
    #: Call `prepare` at every run and keep what it gives, since some of that may change while no cell does.
    prepares_afresh: ClassVar[bool] = False

    earlier: Mapping[str, np.ndarray] = {}
    results: Results | None = None

    def __init__(self, settings: JS, prepared: Arrays | None = None) -> None:
        self.settings = settings
        if prepared is not None:
            self.prepared = prepared

    @abstractmethod
    def cubes(self) -> Sequence[Cube]:
        """The root cube, then any others (such as controls)."""

    def prepare(self) -> Arrays:
        """Build what all cells share, once a campaign. Raise `InputError` for unusable inputs."""
        return {}

    @cached_property
    def prepared(self) -> Arrays:
        """The result of `prepare`. The store keeps it and hands it to the workers."""
        return self.prepare()

    @abstractmethod
    def compute(self, cells: Cells) -> Mapping[str, np.ndarray]:
        """Every variable of these cells, each with the cells on its first axis.

        A cell's values depend on its coordinates and seed alone, never on the rest of the batch.
        To fail a cell, raise: the engine finds which cells raise and keeps the message as the reason.
        """

    def reduce(self, results: Results) -> Mapping[str, xr.Dataset]:
        """Named groups to store beside the cube. The cube may hold pending and failed cells."""
        return {}

    def summarize(self, reductions: Mapping[str, xr.Dataset]) -> list[dict[str, Any]]:
        """A few rows of JSON values with the headline results, which `run` and `reduce` print."""
        return []

    def draw(self, cell: Cells, figure: Figure) -> None:
        """Show one cell, for `farm replay`. A job that draws nothing gets no figure."""
        return None

    def answer(self, results: Results) -> str:
        """The sentences that `farm report` opens with."""
        return f"A {self.settings.kind} campaign."

    def report(self, results: Results) -> Iterable[Part]:
        """The plots and tables of `farm report`, which asks built-in jobs only."""
        return ()

    def identity(self) -> dict[str, Any]:
        """All that fixes a cell's values, beside its coordinates. A store refuses any change in it."""
        return fingerprint(self.settings, exclude=("kind", *self.axis_settings, *self.reduction_settings))
