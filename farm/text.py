"""Results as plain values and text, for the terminal, JSON and reports alike."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any


def interval(points: Sequence[float], digits: int = 2) -> str:
    """A posterior's `[p16, p50, p84]` as `median +up -down`."""
    low, middle, high = points
    return f"{middle:.{digits}f} +{high - middle:.{digits}f} -{middle - low:.{digits}f}"


def counted(count: int, noun: str) -> str:
    """As in `1 row` and `2 rows`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def typeset(points: Iterable[float], digits: int = 2) -> str:
    """`[p16, p50, p84]` as a median with its two errors, in LaTeX."""
    low, middle, high = points
    return f"${middle:.{digits}f}^{{+{high - middle:.{digits}f}}}_{{-{middle - low:.{digits}f}}}$"


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows as aligned columns. A list of three numbers is shown as a posterior."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([cell_text(row.get(name)) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def labelled(rows: Sequence[tuple[str, str]]) -> str:
    """Lines of a label and its text, aligned. Text with no label, such as a table, stands as it is."""
    width = 2 + max((len(label) for label, _ in rows), default=0)
    return "\n".join(label.ljust(width) + text if label else text for label, text in rows)


def cell_text(value: Any) -> str:
    value = plain(value)
    if isinstance(value, list):
        if len(value) == 3 and all(isinstance(point, float) for point in value):
            return interval(value)
        return ", ".join(map(cell_text, value)) if any(item is not None for item in value) else "-"
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def plain(value: Any) -> Any:
    """Only what strict JSON has: NaN becomes None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, PurePath) else value
