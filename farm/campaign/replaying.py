"""`farm replay`: recompute one cell in this process, and compare it with the store."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from farm import __version__
from farm.engine.evaluation import evaluate
from farm.errors import InputError
from farm.job import DONE, Axis, Job
from farm.kinds import stored_job
from farm.seeds import coordinates
from farm.store import Store


@dataclass(frozen=True)
class Replay:
    """One cell, as stored and as recomputed.

    Attributes:
        cell: Its coordinates.
        status: "done", "pending" or "failed", in the store; `reason` says why it failed.
        stored: Each variable's value in the store; `recomputed` has the new ones.
        identical: Whether all bits agree; None where the store has no values.
        figure: Where it was drawn, if the job draws.
        other_versions: Other versions of agn-farm that computed cells of this store, and may round or draw
            random numbers differently.
    """

    cell: dict[str, Any]
    status: str
    reason: str | None
    stored: dict[str, Any]
    recomputed: dict[str, Any]
    identical: bool | None
    figure: Path | None
    other_versions: list[str]


def replay(
    store: str | Path,
    cell: Mapping[str, Any] | None = None,
    *,
    cube: str = "",
    figure: str | Path | None = None,
) -> Replay:
    """Recompute the cell with these coordinates, and draw it into `figure` if the job can.

    A cell that fails raises its own error, for a debugger.

    Args:
        store: The campaign's folder.
        cell: The cell's value on each axis. An axis with a single value may be left out.
        cube: A cube other than the root, such as "controls".
        figure: The image file to write.
    """
    opened, chosen = Store.open(store), dict(cell or {})
    blocks = opened.blocks(cube)
    axes = {axis.name: axis for axis in blocks.layout.cube.axes}
    if unknown := chosen.keys() - axes.keys():
        raise InputError(f"the cube has no axis {sorted(unknown)[0]}; its axes are {', '.join(axes)}")
    index = {name: _find(axis, chosen.get(name)) for name, axis in axes.items()}
    block, offset = blocks.layout.locate(tuple(index.values()))
    within = np.unravel_index(offset, blocks.layout.shape_of(block))
    stored = {name: values[within] for name, values in blocks.read(block, blocks.layout.variables).items()}
    state, mark = int(stored.pop("status")), blocks.mark(block)
    job, cells = stored_job(opened), opened.cells(index, cube)
    with threadpool_limits(1):  # as on the workers
        fresh = {name: values[0] for name, values in evaluate(job, blocks.layout.cube, cells).items()}
    drawn = Path(figure) if figure and type(job).draw is not Job.draw else None
    if drawn:
        from farm.figures import save_figure, styled_figure

        with styled_figure() as canvas:
            job.draw(cells, canvas)
            save_figure(canvas, drawn)
    same = all(np.array_equal(stored[name], fresh[name], equal_nan=True) for name in fresh)
    return Replay(
        {name: values[0].item() for name, values in cells.coords.items()},
        ("pending", "done", "failed")[state],
        mark.reasons.get(offset) if mark else None,
        stored,
        fresh,
        same if state == DONE else None,
        drawn,
        sorted({run["versions"]["agn-farm"] for run in opened.runs} - {__version__}),
    )


def _find(axis: Axis, value: Any) -> int:
    """A number may be typed to four digits, as long as that points to one value of the axis."""
    values = coordinates(axis)
    if value is None and len(values) == 1:
        return 0
    choices = values
    if values.dtype.kind == "U":
        matches = np.flatnonzero(values == str(value))
    elif isinstance(value, int | float | np.number):
        distance = np.abs(values - float(value))
        close = (distance <= 5e-4 * abs(float(value))) & (values.dtype.kind == "f")
        matches = np.flatnonzero(distance == 0 if distance.min() == 0 else close)
        choices = np.sort(values[np.argsort(distance)[:2]])
    else:
        matches = np.array([], int)
    if len(matches) == 1:
        return int(matches[0])
    shown = ", ".join(map(repr, choices[:6].tolist())) + (", ..." if len(choices) > 6 else "")
    problem = "is needed" if value is None else f"= {value!r} is not on its axis"
    raise InputError(f"{axis.name} {problem}; give {axis.name}=VALUE with one such as {shown}")
