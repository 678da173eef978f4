"""From a job to the manifest of its store, within the stated limits."""

import math
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import numpy as np

import farm
from farm.errors import InputError
from farm.job import Cube, Job
from farm.kinds import import_folder
from farm.seeds import coordinates
from farm.settings import MAX_AXIS_LENGTH
from farm.store.layout import Layout
from farm.store.manifest import Manifest, as_json, stamped

MAX_CELLS = 10**10
_PACKAGES = "numpy scipy numba astropy emcee poppy photutils astro-sedpy bagpipes zarr distributed"


def describe_job(job: Job) -> Manifest:
    cubes = job.cubes()
    names = [cube.name for cube in cubes]
    if names[:1] != [""] or len(set(names)) < len(names):
        raise InputError(
            f"{job.settings.kind}: the first cube must have no name, and the others distinct ones"
        )
    if (cells := sum(cube.size for cube in cubes)) > MAX_CELLS:
        raise InputError(f"the campaign has {cells:.3g} cells, over the limit of 1e10; shrink or split it")
    for cube in cubes:
        _check_cube(cube, names if cube is cubes[0] else [])
    identity = as_json(job.identity())
    layouts = tuple(stamped(Layout.choose(cube), identity) for cube in cubes)
    for layout in layouts:
        layout.refuse_too_many_blocks()
    return Manifest(
        settings=job.settings.model_dump(mode="json"),
        identity=identity,
        layouts=layouts,
        chosen=job.settings.model_dump(mode="json", exclude_defaults=True),
        versions=package_versions(),
        import_folder=import_folder(job.settings.kind),
    )


def package_versions() -> dict[str, str]:
    found = {"agn-farm": farm.__version__, "python": platform.python_version()}
    for package in _PACKAGES.split():
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def _check_cube(cube: Cube, groups: list[str]) -> None:
    extra = {axis.name: axis for variable in cube.variables for axis in variable.extra}
    axes = (*cube.axes, *extra.values())
    for axis in axes:
        if not 0 < len(axis) <= MAX_AXIS_LENGTH:
            raise InputError(
                f"{axis.name} has {len(axis):,} values; an axis has from 1 to {MAX_AXIS_LENGTH:,}"
            )
        if not isinstance(axis.values, range) and len(np.unique(coordinates(axis))) < len(axis):
            raise InputError(f"{axis.name} repeats a value; list each once")
    names = [axis.name for axis in axes] + [variable.name for variable in cube.variables]
    names += [*filter(None, groups), "status", "_farm"]
    for name in names:
        if not name.isidentifier() or names.count(name) > 1:
            raise InputError(f"{name!r} cannot name an axis, variable or cube: it is taken, or no identifier")
    if not cube.axes or not 0 < cube.seconds_per_cell < math.inf:
        raise InputError("a cube needs at least one axis, and a positive seconds_per_cell")
    if odd := [each.name for each in cube.variables if np.dtype(each.dtype).kind not in "fiub"]:
        raise InputError(f"{', '.join(odd)}: a variable holds floats, integers or booleans")
