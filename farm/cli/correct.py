"""`farm correct`: a measured host magnitude, corrected by a campaign's mocks."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.output import Json, show
from farm.text import interval

if TYPE_CHECKING:
    from farm.imaging.correct.result import Correction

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
    show(result.as_dict(), as_json, _describe(result))


def _describe(result: "Correction") -> str:
    from farm.imaging.correct.result import CATEGORIES

    error = f"± {result.measured_err:g}"
    lines = {
        "target": result.target,
        "measured": f"fainter than {result.measured:g}"
        if result.is_limit
        else f"{result.measured:g} {error}",
        "corrected": f"fainter than {result.limit:.2f}",
    }
    if result.category != "D":
        lines |= {"corrected": interval(result.corrected), "offset": f"{result.offset:+.2f}"}
    lines["category"] = f"{result.category} ({CATEGORIES[result.category]})"
    lines["mocks"] = f"{result.galaxies}, which scatter by {result.scatter:.2g} mag; {result.method} method"
    return "\n".join(f"{name:10} {text}" for name, text in lines.items())
