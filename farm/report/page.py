"""`farm report`: one self-contained HTML page for a store, and its figures as PNG and PDF."""

import base64
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module, resources
from pathlib import Path
from typing import Any

import jinja2

from farm.campaign.state import Status, status
from farm.errors import InputError
from farm.kinds import BUILT_IN
from farm.report.parts import Plot, Table, save_figure
from farm.store import Store
from farm.text import cell_text

_GENERATOR = '<meta name="generator" content="agn-farm">'
_MOST_LISTED_VALUES = 12


@dataclass(frozen=True)
class Report:
    page: Path
    figures: list[Path]


def write_report(store: str | Path, out: str | Path | None = None) -> Report:
    """Report on a store, finished or not, into the folder `out` (default: STORE-report, beside it)."""
    opened = Store.open(store)
    folder = Path(out) if out else opened.path.with_name(f"{opened.path.stem}-report")
    page = folder / "index.html"
    if page.exists() and _GENERATOR.encode() not in page.read_bytes()[:500]:
        raise InputError(f"{page} exists and is not a farm report; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    state, figures = status(opened.path), []
    parts: list[dict[str, Any]] = []
    for part in _sections(opened):
        if isinstance(part, Table):
            parts.append(_table(part))
            continue
        png, pdf = (folder / f"{part.name}.{ending}" for ending in ("png", "pdf"))
        for path in (png, pdf):
            save_figure(part.figure, path)
        figures += [png, pdf]
        parts.append(
            {"caption": part.caption, "name": part.name, "png": base64.b64encode(png.read_bytes()).decode()}
        )
    template = resources.files("farm.report").joinpath("page.html").read_text(encoding="utf-8")
    html = (
        jinja2.Environment(autoescape=True)
        .from_string(template)
        .render(
            name=opened.path.name,
            state=state,
            results=parts,
            cells=[_table(table) for table in _cell_tables(state)],
            settings=_table(
                Table("", [{"key": key, "value": value} for key, value in _flatten(opened.settings)])
            ),
            provenance=[_table(table) for table in _provenance(opened)],
        )
    )
    page.write_text(html, encoding="utf-8")
    return Report(page, figures)


def _sections(store: Store) -> Iterator[Plot | Table]:
    """A user's own job gets no science figures: a report never runs code that a store names."""
    if store.kind in BUILT_IN:
        yield from import_module(f"farm.report.{store.kind.replace('-', '_')}").sections(store)


def _cell_tables(state: Status) -> Iterator[Table]:
    counts = {key: getattr(state, key) for key in ("total", "done", "failed", "pending")}
    cubes = {"root": counts, **state.groups}
    yield Table(
        "", [{"cube": name, **{key: f"{n:,}" for key, n in row.items()}} for name, row in cubes.items()]
    )
    if state.failures:
        yield Table("Failed cells", [{"cells": n, "reason": reason} for reason, n in state.failures.items()])


def _provenance(store: Store) -> Iterator[Table]:
    versions = store.manifest.versions
    runs = []
    for run in store.runs:
        changed = [
            f"{name} {number}" for name, number in run["versions"].items() if versions.get(name) != number
        ]
        runs.append({**run, "versions": ", ".join(changed) or "as below"})
    yield Table("Runs", runs)
    yield Table(
        "Versions when the store was made", [{"package": name, "version": n} for name, n in versions.items()]
    )
    details = {
        f"{axis.name} {label}": detail
        for axis in store.blocks().layout.cube.axes
        for label, detail in zip(axis.values, axis.details or (), strict=False)
    }
    inputs = [pair for pair in _flatten({**store.manifest.identity, **details}) if "sha256:" in pair[1]]
    if inputs:
        yield Table("Input files", [{"input": key, "checksum": checksum} for key, checksum in inputs])


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            for number, entry in enumerate(value):
                yield (
                    f"{prefix}{key}.{number}",
                    ", ".join(f"{name} = {text}" for name, text in _flatten(entry)),
                )
        elif isinstance(value, list) and len(value) > _MOST_LISTED_VALUES:
            yield prefix + key, f"{len(value):,} values from {value[0]} to {value[-1]}"
        elif value is not None:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _table(table: Table) -> dict[str, Any]:
    names = list(dict.fromkeys(name for row in table.rows for name in row))
    rows = [[cell_text(row.get(name)) for name in names] for row in table.rows]
    return {"caption": table.caption, "names": names, "rows": rows}
