"""How a cube is cut into blocks. A block is one chunk of every variable, and one Dask task."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from farm.errors import InputError
from farm.job import Cube, Variable

STATUS = Variable(
    "status",
    "1",
    "state of the cell",
    "int8",
    attrs={"flag_values": [0, 1, 2], "flag_meanings": "pending done failed"},
)

# Long blocks let one driver serve thousands of workers. Small campaigns get shorter ones, to share
# the work evenly, but never so short that writing a block's files costs a tenth of computing it.
_LONGEST_BLOCK_SECONDS = 20.0
_BLOCKS_WANTED = 64
_SHORTEST_SECONDS_PER_FILE = 0.015
_MOST_BLOCK_BYTES = 96 * 2**20
_MOST_BLOCKS = 10**7  # each is a file in every variable's folder


@dataclass(frozen=True, eq=False)
class Layout:
    """A cube and the shape of its blocks, which are numbered in C order.

    Chunks and marks carry the `stamp`, which stands for the layout and its campaign. Format 1 has none.
    """

    cube: Cube
    block_shape: tuple[int, ...]
    stamp: str = ""

    @classmethod
    def choose(cls, cube: Cube) -> "Layout":
        """Depends on the cube alone, so that it is the same at every site."""
        variables = (*cube.variables, STATUS)
        even_share = min(cube.size * cube.seconds_per_cell / _BLOCKS_WANTED, _LONGEST_BLOCK_SECONDS)
        seconds = max(even_share, _SHORTEST_SECONDS_PER_FILE * (len(variables) + 1))
        cell_bytes = 8 + sum(variable.pending(()).nbytes for variable in variables)
        room = max(1, min(int(seconds / cube.seconds_per_cell), _MOST_BLOCK_BYTES // cell_bytes))
        shape: list[int] = []
        for length in reversed(cube.shape):
            pieces = math.ceil(length / room)
            shape.insert(0, math.ceil(length / pieces))
            room = room // length if pieces == 1 else 1
        return cls(cube, tuple(shape))

    @property
    def name(self) -> str:
        return self.cube.name

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """In the order of writing: `status` is last, so it never claims data that is not there."""
        return {variable.name: variable for variable in (*self.cube.variables, STATUS)}

    @cached_property
    def grid(self) -> tuple[int, ...]:
        """The number of blocks along each axis."""
        axes = zip(self.cube.shape, self.block_shape, strict=True)
        return tuple(math.ceil(length / step) for length, step in axes)

    def __len__(self) -> int:
        return math.prod(self.grid)

    def refuse_too_many_blocks(self) -> None:
        if len(self) > _MOST_BLOCKS:
            hours = self.cube.size * self.cube.seconds_per_cell / 3600
            raise InputError(
                f"the cube needs {len(self):.3g} blocks (about {hours:.2g} core-hours), over the limit "
                "of 1e7; shrink or split the campaign"
            )

    def position(self, block: int) -> tuple[int, ...]:
        place: list[int] = []
        for length in reversed(self.grid):
            block, along = divmod(block, length)
            place.insert(0, along)
        return tuple(place)

    def where(self, block: int) -> tuple[slice, ...]:
        axes = zip(self.position(block), self.block_shape, self.cube.shape, strict=True)
        return tuple(slice(place * step, min((place + 1) * step, length)) for place, step, length in axes)

    def shape_of(self, block: int) -> tuple[int, ...]:
        """Smaller than `block_shape` at the cube's far edges."""
        return tuple(span.stop - span.start for span in self.where(block))

    def cells_in(self, blocks: np.ndarray) -> int:
        """How many cells these blocks hold together."""
        sizes = np.ones(len(blocks), np.int64)
        places = np.unravel_index(blocks, self.grid)
        for place, step, length in zip(places, self.block_shape, self.cube.shape, strict=True):
            sizes *= np.minimum(step, length - place * step)
        return int(sizes.sum())

    def indices(self, block: int, offsets: np.ndarray) -> list[np.ndarray]:
        """Where on each axis the block's cells with these C-order offsets lie."""
        within = np.unravel_index(offsets, self.shape_of(block))
        return [index + span.start for index, span in zip(within, self.where(block), strict=True)]

    def locate(self, index: tuple[int, ...]) -> tuple[int, int]:
        """The block that holds one cell, and the cell's offset in it."""
        place, within = np.divmod(index, self.block_shape)
        block = int(np.ravel_multi_index(tuple(place), self.grid))
        return block, int(np.ravel_multi_index(tuple(within), self.shape_of(block)))
