"""`farm correct`: a measured host magnitude, corrected by a campaign's mocks."""

from pathlib import Path
from typing import Annotated

import typer

from farm.cli.output import Json, show_result

app = typer.Typer()


@app.command("correct")
def correct(
    store: Annotated[Path, typer.Argument(help="A finished host-bias store.")],
    target: Annotated[
        str | None, typer.Option(metavar='"NAME FILTER"', help="Whose mocks to use, if there are several.")
    ] = None,
    mag: Annotated[float | None, typer.Option(help="Measured AB magnitude [default: the target's].")] = None,
    err: Annotated[float | None, typer.Option(help="Its error; 0 leaves only the mocks' scatter.")] = None,
    limit: Annotated[bool, typer.Option("--limit", help="The host is fainter than --mag.")] = False,
    method: Annotated[
        str | None, typer.Option(metavar="default|paper", help="[default: the store's]")
    ] = None,
    truth: Annotated[
        str | None, typer.Option(metavar="mag_truth|mag_input", help="[default: the store's]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Correct a quasar host's magnitude for the subtraction of its quasar."""
    from farm.imaging.correct import correct

    result = correct(store, target, mag, err, is_limit=limit, method=method, truth=truth)
    show_result(result, as_json)
