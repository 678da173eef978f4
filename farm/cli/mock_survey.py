"""`farm mock-survey`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.output import Json, Overrides, call_twin, changes, option, show

app = typer.Typer()


@app.command("mock-survey")
def mock_survey(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    galaxies: Annotated[int | None, option("N", "Their number. Default: 1500.")] = None,
    relation: Annotated[str | None, option("NAME", "A published M_BH-M* relation. Default: rv15.")] = None,
    norm: Annotated[float | None, option("X", "log M_BH at log M* = 9. Default: the relation's.")] = None,
    slope: Annotated[float | None, option("X", "Default: the relation's.")] = None,
    scatter: Annotated[float | None, option("DEX", "Vertical. Default: the relation's.")] = None,
    p_ac: Annotated[float | None, option("P", "The share with a broad-line AGN. Default: 0.1.")] = None,
    seed: Annotated[int | None, option("N", "Default: 1.")] = None,
    assignments: Overrides = None,
    as_json: Json = False,
) -> None:
    """Write spectra, a parent table and the truth from a stated relation, to run a census on."""
    from farm.spectra.census.mock_survey import mock_survey

    survey = call_twin(mock_survey, {**locals(), "overrides": changes(assignments)})
    stated = ", ".join(f"{key} {survey.settings[key]:g}" for key in ("norm", "slope", "scatter"))
    text = (
        f"Wrote {survey.galaxies:,} spectra, {survey.active:,} of them with a broad line ({stated}).\n"
        f"The truth is in {survey.truth}. Next: farm run {survey.job}"
    )
    show(asdict(survey), as_json, text)
