"""One style for every figure and table. Importing it loads matplotlib, so do that only to draw."""

from farm.figures.parts import Download, Part, Plot, Table
from farm.figures.style import save_figure, styled_figure

__all__ = ["Download", "Part", "Plot", "Table", "save_figure", "styled_figure"]
