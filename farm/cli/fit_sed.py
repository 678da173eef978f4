"""`farm fit-sed`."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.output import Columns, Json, Missing, Overrides, changes
from farm.text import plain

app = typer.Typer()


@app.command("fit-sed")
def fit_sed(
    source: Annotated[
        str,
        typer.Argument(metavar="TABLE|STORE", help="Photometry, the bundled berger, or a host-bias store."),
    ],
    preset: Annotated[
        str | None, typer.Option(help="berger: that paper's set-up, with the dust fixed.")
    ] = None,
    black_holes: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Black-hole masses to join by name, or berger.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a catalogue for fit-relation.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of the sampler; 0 by default.")] = None,
    flux_unit: Annotated[
        str | None, typer.Option(metavar="UNIT", help="The unit of the table's fluxes, such as nJy.")
    ] = None,
    imf: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Give masses for chabrier or salpeter; kroupa by default."),
    ] = None,
    columns: Columns = None,
    missing: Missing = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Fit stellar masses to fluxes or magnitudes, measured or corrected."""
    from rich.console import Console
    from rich.progress import Progress

    from farm.sed import fit

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Fitting", total=None)
        masses = fit.fit_sed(
            source,
            preset,
            black_holes=black_holes,
            columns=columns,
            missing=missing,
            flux_unit=flux_unit,
            imf=imf,
            overrides=changes(overrides),
            seed=seed,
            out=out,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )
    for note in masses.notes:
        print(f"farm: {note}", file=sys.stderr)
    if as_json:
        # A record at a time, since those of a large catalogue would fill the memory.
        for place, mass in enumerate(masses):
            print("," if place else "[", json.dumps(plain(mass.summary()), allow_nan=False))
        print("]")
    else:
        print(replace(masses, notes=[]))
