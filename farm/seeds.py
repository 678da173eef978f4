"""Seeds by coordinate: a cell's random numbers depend on where it is, not on when or with what it ran."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from farm.job import Axis, Cells, Cube
from farm.settings import round_coordinate


def make_cells(cube: Cube, seed: int, indices: Sequence[np.ndarray]) -> Cells:
    """The cells at these positions, given as one array of indices an axis."""
    seeds = _mix(np.full(len(indices[0]), seed ^ _hash_text(cube.name), np.uint64))
    coords = {}
    for axis, index in zip(cube.axes, indices, strict=True):
        values, hashes = _hashed(axis)
        coords[axis.name] = values[index]
        seeds = _mix(seeds ^ hashes[index])
    return Cells(cube.name, coords, dict(zip(coords, indices, strict=True)), seeds)


def coordinates(axis: Axis) -> np.ndarray:
    """An axis' values as they are stored and seeded."""
    return _hashed(axis)[0]


@lru_cache(maxsize=64)
def _hashed(axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(axis.values, range):
        values = np.arange(axis.values.start, axis.values.stop, axis.values.step)
    else:
        values = np.asarray(axis.values)
    if values.dtype.kind in "SO":  # labels from a FITS column or from pandas
        values = values.astype(str)
    if values.dtype.kind == "f":
        values = np.array([round_coordinate(value) for value in values.tolist()])
    if values.dtype.kind in "fiub":  # 5 and 5.0 are the same place
        bits = values.astype(np.float64).view(np.uint64)
    else:
        bits = np.array([_hash_text(str(label)) for label in values.tolist()], np.uint64)
    return values, _mix(_mix(bits) ^ np.uint64(_hash_text(axis.name)))


def _hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def _mix(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's bijection (Steele, Lea & Flood 2014): each input bit flips half the output."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
