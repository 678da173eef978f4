"""One self-contained HTML page, and its figures as PNG and PDF."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from farm.errors import InputError
from farm.figures import Download, Part, Plot, Table, save_figure
from farm.text import cell_text

_GENERATOR = '<meta name="generator" content="agn-farm">'
_MOST_LISTED_VALUES = 12


@dataclass(frozen=True)
class Report:
    """What `farm.report` wrote.

    Attributes:
        page: The HTML file.
        figures: Each figure's PNG and PDF.
    """

    page: Path
    figures: list[Path]


def write_page(
    folder: Path, title: str, opening: str, sections: Mapping[str, Iterable[Part]], warning: str = ""
) -> Report:
    """Write `folder`/index.html, with the plots and tables of `sections` under their headings."""
    page = folder / "index.html"
    if page.exists() and _GENERATOR.encode() not in page.read_bytes()[:500]:
        raise InputError(f"{page} exists and is not a farm report; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    figures: list[Path] = []
    shown = {heading: [_part(part, folder, figures) for part in parts] for heading, parts in sections.items()}
    text = resources.files("farm.report").joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True).from_string(text)
    html = template.render(title=title, opening=opening, warning=warning, sections=shown)
    page.write_text(html, encoding="utf-8")
    return Report(page, figures)


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each dotted key with its value as text."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from flattened(value, f"{prefix}{key}.")
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            for number, entry in enumerate(value):
                yield (
                    f"{prefix}{key}.{number}",
                    ", ".join(f"{name} = {text}" for name, text in flattened(entry)),
                )
        elif isinstance(value, list) and len(value) > _MOST_LISTED_VALUES:
            yield prefix + key, f"{len(value):,} values from {value[0]} to {value[-1]}"
        elif value is not None:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _plot(plot: Plot, folder: Path, written: list[Path]) -> dict[str, Any]:
    png, pdf = folder / f"{plot.name}.png", folder / f"{plot.name}.pdf"
    for path in (png, pdf):
        save_figure(plot.figure, path)
        written.append(path)
    return {"caption": plot.caption, "name": plot.name, "png": base64.b64encode(png.read_bytes()).decode()}


def _part(part: Part, folder: Path, figures: list[Path]) -> dict[str, Any]:
    if isinstance(part, Download):
        from farm.inputs.tables.writer import write_table

        write_table(folder / f"{part.name}.csv", part.columns)
        return {"caption": part.caption, "file": f"{part.name}.csv"}
    return _table(part) if isinstance(part, Table) else _plot(part, folder, figures)


def _table(table: Table) -> dict[str, Any]:
    names = list(dict.fromkeys(name for row in table.rows for name in row))
    rows = [[cell_text(row.get(name)) for name in names] for row in table.rows]
    return {"caption": table.caption, "names": names, "rows": rows}
