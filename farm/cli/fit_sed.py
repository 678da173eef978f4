"""`farm fit-sed`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.output import Columns, Json, Overrides, show
from farm.text import table

app = typer.Typer()

_SHOWN = ("name", "z", "log_mstar", "log_mstar_formed", "log_mstar_measured", "shift", "flags")


@app.command("fit-sed")
def fit_sed(
    source: Annotated[
        str,
        typer.Argument(metavar="TABLE|STORE", help="Photometry, the bundled berger, or a host-bias store."),
    ],
    preset: Annotated[
        str | None, typer.Option(help="berger: fixed dust, and limits as measurements.")
    ] = None,
    black_holes: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Black-hole masses to join by name, or berger.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a catalogue for fit-relation.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of the sampler; 0 by default.")] = None,
    columns: Columns = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Fit stellar masses to host magnitudes, measured or corrected."""
    from rich.console import Console
    from rich.progress import Progress

    from farm.sed import fit
    from farm.settings import parse_assignments

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Fitting", total=None)
        masses = fit.fit_sed(
            source,
            preset,
            black_holes=black_holes,
            columns=columns,
            overrides=parse_assignments(overrides or []),
            seed=seed,
            out=out,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )
    for note in masses.notes:
        print(f"farm: {note}", file=sys.stderr)
    records = masses.records()
    rows = [{key: record[key] for key in _SHOWN if key in record} for record in records]
    for row in rows:
        if "shift" in row:
            row["shift"] = round(row["shift"], 2) + 0.0
    show(records, as_json, table(rows))
