"""`farm fit-sed`."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.output import Columns, Json, Missing, Overrides, call_twin, changes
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
    options = dict(locals())
    from farm.sed import fit

    progress = _count if sys.stderr.isatty() else None
    masses = call_twin(fit.fit_sed, options | {"overrides": changes(overrides), "progress": progress})
    for note in masses.notes:
        print(f"farm: {note}", file=sys.stderr)
    if as_json:
        # A record at a time, since those of a large catalogue would fill the memory.
        for place, mass in enumerate(masses):
            print("," if place else "[", json.dumps(plain(mass.summary()), allow_nan=False))
        print("]")
    else:
        print(replace(masses, notes=[]))


def _count(done: int, total: int) -> None:
    print(f"Fitted {done:,} of {total:,}" if done < total else "\033[K", end="\r", file=sys.stderr)
