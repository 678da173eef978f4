"""Star particles of simulated galaxies, from SynthObs folders and Illustris-style HDF5 files."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from farm.errors import InputError

MAX_PARTICLES = 2 * 10**7
#: The mass of every BlueTides star particle, which SynthObs folders leave out.
BLUETIDES_PARTICLE_MSUN = 8.47e5
#: Stars that spread wider than this are not one galaxy.
MAX_EXTENT_KPC = 2000

_SYNTHOBS = {"x_kpc": "X", "y_kpc": "Y", "age_myr": "Ages", "metallicity": "Metallicities"}
_COLUMNS = "MetSurfaceDensities.npy"
_STAR_FIELDS = ("Coordinates", "GFM_InitialMass", "GFM_Metallicity", "GFM_StellarFormationTime")
_HDF5_SUFFIXES = (".hdf5", ".h5")
#: What stands for "snap" or "snapshot" in the name of a snapshot's subhalo catalogue.
_CATALOGUE_WORDS = ("subhalo", "fof_subhalo_tab", "groups")
_HUBBLE_TIME_MYR_H = 9777.92


@dataclass(frozen=True)
class Particles:
    """One galaxy, in physical kpc. Masses are as formed, and metallicities are mass fractions.

    `metal_column` is the column density of metals in front of each particle, in SynthObs's unit.
    """

    x_kpc: np.ndarray
    y_kpc: np.ndarray
    mass_msun: np.ndarray
    age_myr: np.ndarray
    metallicity: np.ndarray
    metal_column: np.ndarray | None = None


@dataclass(frozen=True)
class ParticleCatalogue:
    """Galaxies that are read one at a time: each a folder, or a run of a file's stars."""

    members: Sequence[tuple[Path, slice | None]]
    has_ism_dust: bool

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: int) -> Particles:
        path, stars = self.members[index]
        return _checked(_read_synthobs(path) if stars is None else _read_illustris(path, stars), path)


def open_particles(path: str | Path) -> ParticleCatalogue:
    """A galaxy's SynthObs folder, an HDF5 file, or a folder that holds either kind at any depth."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    files = [path] if path.is_file() else _visible_files(path)
    names = {f"{name}.npy" for name in _SYNTHOBS.values()}
    if folders := sorted({file.parent for file in files if file.name in names}):
        dusty = [(folder / _COLUMNS).exists() for folder in folders]
        if any(dusty) and not all(dusty):
            raise InputError(
                f"{folders[dusty.index(False)]} lacks {_COLUMNS}; give it to every galaxy or to none"
            )
        for folder in folders:
            if missing := sorted(name for name in names if not (folder / name).exists()):
                raise InputError(f"{folder} lacks {', '.join(missing)}")
        catalogue = ParticleCatalogue([(folder, None) for folder in folders], all(dusty))
    else:
        snapshots = [file for file in files if file == path or file.suffix.lower() in _HDF5_SUFFIXES]
        catalogue = ParticleCatalogue(
            [(file, run) for file in snapshots for run in _galaxies_in(file)], False
        )
    if not len(catalogue):
        raise InputError(
            f"{path} holds no star particles; give a folder a galaxy with {', '.join(sorted(names))}, "
            "or HDF5 with PartType4"
        )
    catalogue[0]  # so that wrong units are refused before a campaign starts
    return catalogue


def _visible_files(folder: Path) -> list[Path]:
    files = (file for file in folder.rglob("*") if file.is_file())
    return sorted(
        file for file in files if not any(part[0] in "._" for part in file.relative_to(folder).parts)
    )


def _check_count(count: int, path: Path) -> None:
    if count > MAX_PARTICLES:
        raise InputError(f"{path}: a galaxy has {count:,} particles, and the limit is {MAX_PARTICLES:,}")


def _checked(particles: Particles, path: Path) -> Particles:
    for name, values in vars(particles).items():
        if values is None:
            continue
        if values.shape != particles.x_kpc.shape or not values.size:
            raise InputError(f"{path}: {name} has {values.size} values for {particles.x_kpc.size} particles")
        if not np.isfinite(values).all() or (not name.endswith("_kpc") and values.min() < 0):
            raise InputError(f"{path}: {name} has values that are negative or not finite")
    if np.median(particles.metallicity) > 0.15:
        raise InputError(
            f"{path}: give metallicities as mass fractions (the Sun has 0.02), not in solar units"
        )
    if particles.age_myr.max() > 2e4:
        raise InputError(f"{path}: ages reach {particles.age_myr.max():.3g}; give them in Myr")
    if (extent := max(np.ptp(particles.x_kpc), np.ptp(particles.y_kpc))) > MAX_EXTENT_KPC:
        raise InputError(
            f"{path}: the stars span {extent:.3g} kpc, too far for one galaxy. Give positions in kpc, "
            "and keep a snapshot's subhalo catalogue beside it, named with subhalo in place of snap"
        )
    return particles


def _read_synthobs(folder: Path) -> Particles:
    arrays = {field: _load(folder / f"{name}.npy") for field, name in _SYNTHOBS.items()}
    masses, columns = folder / "Masses.npy", folder / _COLUMNS
    return Particles(
        **arrays,
        mass_msun=_load(masses)
        if masses.exists()
        else np.full(len(arrays["x_kpc"]), BLUETIDES_PARTICLE_MSUN),
        metal_column=_load(columns) if columns.exists() else None,
    )


def _load(path: Path) -> np.ndarray:
    try:
        values = np.load(path, mmap_mode="r")
    except (ValueError, OSError, EOFError) as error:
        raise InputError(f"{path} is not a NumPy array of numbers: {error}") from None
    if getattr(values, "ndim", 0) != 1 or values.dtype.kind not in "fiu":
        raise InputError(f"{path} must hold one number a particle")
    _check_count(len(values), path)
    return np.array(values, dtype=float)


@contextmanager
def _hdf5(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError) as error:
        raise InputError(
            f"{path} cannot be read as Illustris-style HDF5 ({error}). It needs PartType4/"
            f"{{{', '.join(_STAR_FIELDS)}}}, and Time, HubbleParam and Omega0 in its Header"
        ) from None


def _galaxies_in(path: Path) -> list[slice]:
    """The run of stars of each subhalo that has any. Without a catalogue, the file is one galaxy."""
    with _hdf5(path) as file:
        if "PartType4" not in file:
            return []
        total = len(file["PartType4/Coordinates"])
        own = "Subhalo/SubhaloLenType" in file
    beside = (path.with_name(re.sub("snap(shot)?", word, path.name)) for word in _CATALOGUE_WORDS)
    catalogue = path if own else next((other for other in beside if other != path and other.exists()), None)
    if catalogue is None:
        return [slice(0, total)] if total else []
    with _hdf5(catalogue) as file:
        lengths = file["Subhalo/SubhaloLenType"][:, 4].astype(np.int64)
        starts = np.cumsum(lengths) - lengths
        fits = lengths.sum() == total
        if not fits and "Group/GroupLenType" in file:
            # A group's stars that belong to no subhalo follow those of its subhaloes.
            in_group = file["Group/GroupLenType"][:, 4].astype(np.int64)
            group = np.repeat(np.arange(len(in_group)), file["Group/GroupNsubs"][:])
            if fits := len(group) == len(lengths) and in_group.sum() <= total:
                starts += (np.cumsum(in_group) - in_group)[group] - starts[np.searchsorted(group, group)]
    if not fits:
        raise InputError(f"{catalogue} does not describe the {total:,} stars of {path}; give whole snapshots")
    return [slice(start, start + n) for start, n in zip(starts.tolist(), lengths.tolist(), strict=True) if n]


def _read_illustris(path: Path, stars: slice) -> Particles:
    """From comoving kpc/h and 10¹⁰ M☉/h, seen along the z axis."""
    _check_count(stars.stop - stars.start, path)
    with _hdf5(path) as file:
        header = file["Header"].attrs
        now, h, omega_m = (float(np.squeeze(header[key])) for key in ("Time", "HubbleParam", "Omega0"))
        box = float(np.max(header.get("BoxSize", 0)))
        position, mass, metallicity, born = (
            file["PartType4"][name][stars].astype(float) for name in _STAR_FIELDS
        )
    if not (now > 0 and h > 0 and 0 < omega_m < 1):
        raise InputError(f"{path}: Time, HubbleParam and Omega0 in its Header are not those of a ΛCDM run")
    if position.shape != (len(born), 3) or not len(born) == len(mass) == len(metallicity):
        raise InputError(f"{path}: the arrays of PartType4 differ in length")
    is_star = ~(born <= 0)  # the others are wind
    if not is_star.any():
        raise InputError(f"{path}: particles {stars.start} to {stars.stop} are all wind, not stars")
    offset = position[is_star, :2] - position[is_star][0, :2]
    if box:
        offset -= box * np.round(offset / box)
    x_kpc, y_kpc = offset.T * now / h
    age_myr = _cosmic_time_myr(now, h, omega_m) - _cosmic_time_myr(born[is_star], h, omega_m)
    # Rounding leaves some ages and metallicities just under zero.
    return Particles(x_kpc, y_kpc, mass[is_star] * 1e10 / h, age_myr.clip(0), metallicity[is_star].clip(0))


def _cosmic_time_myr(scale_factor: Any, h: float, omega_m: float) -> np.ndarray:
    """The age of a flat universe of matter and Λ alone, as such simulations take it."""
    root = math.sqrt(1 - omega_m)
    return 2 * _HUBBLE_TIME_MYR_H / (3 * h * root) * np.arcsinh(root / math.sqrt(omega_m) * scale_factor**1.5)
