"""The look that all figures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from farm.errors import InputError

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.top": True,
    "ytick.right": True,
    "image.origin": "lower",
    "image.interpolation": "nearest",
}


@contextmanager
def styled_figure(width_inches: float = 7.1, height_inches: float = 4.0) -> Iterator[Figure]:
    """A figure to draw on inside the `with` block. The default width spans a journal's page."""
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(width_inches, height_inches), layout="constrained")


def save_figure(figure: Figure, path: Path) -> None:
    """Write the format that the file's ending names."""
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise InputError(f"cannot draw into {path}: end its name in .png, .pdf or .svg")
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # journals refuse Type 3 fonts
        figure.savefig(path, dpi=200)
