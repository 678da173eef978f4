"""`farm report`: a store's results, cells, settings and provenance on one page."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from farm.figures import Part, Table
from farm.kinds import BUILT_IN, stored_job
from farm.report.page import Report, flattened, write_page
from farm.store import Store
from farm.store.lock import read_record
from farm.store.tally import Tally

_MOST_REASONS = 20


def write_report(store: str | Path, out: str | Path | None = None) -> Report:
    """Report on a store, finished or not.

    Args:
        store: The campaign's folder.
        out: The folder to write into. The default is STORE-report, beside the store.
    """
    opened = Store.open(store)
    folder = Path(out) if out else opened.path.with_name(f"{opened.path.stem}-report")
    tallies = opened.tallies()
    settings = [{"key": key, "value": value} for key, value in flattened(opened.settings)]
    # A user's own job gets no science figures: a report never runs code that a store names.
    job = stored_job(opened) if opened.kind in BUILT_IN else None
    opening = job.answer(opened) if job else f"A {opened.kind} campaign."
    sections: dict[str, Iterable[Part]] = {
        "Results": job.report(opened) if job else (),
        "Cells": _cell_tables(tallies),
        "Settings": [Table("", settings)],
        "Provenance": _provenance(opened),
    }
    return write_page(folder, opened.path.name, opening, sections, _warning(opened, tallies))


def _warning(store: Store, tallies: Mapping[str, Tally]) -> str:
    if all(tally.done == tally.total for tally in tallies.values()):
        return ""
    warning = (
        "Partial run: some cells are pending or have failed, and the results use only those that are done."
    )
    message = read_record(store.path).get("message")
    return f"{warning}\nLast driver: {message}" if message else warning


def _cell_tables(tallies: Mapping[str, Tally]) -> Iterator[Table]:
    counts = ("total", "done", "failed", "pending")
    rows = [
        {"cube": name or "root"} | {count: f"{getattr(tally, count):,}" for count in counts}
        for name, tally in tallies.items()
    ]
    yield Table("", rows)
    reasons = sum((tally.reasons for tally in tallies.values()), Counter[str]())
    if commonest := reasons.most_common(_MOST_REASONS):
        yield Table("Failed cells", [{"cells": cells, "reason": reason} for reason, cells in commonest])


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
    inputs = [pair for pair in flattened({**store.manifest.identity, **details}) if "sha256:" in pair[1]]
    if inputs:
        yield Table("Input files", [{"input": key, "checksum": checksum} for key, checksum in inputs])
