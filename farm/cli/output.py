"""Options and printing that all verbs share."""

import json
from typing import Annotated, Any

import typer

from farm.text import plain

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated.")
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="NAME=COLUMN", help="The table's own name for a column; may be repeated."
    ),
]


def option(metavar: str, text: str, *names: str) -> Any:
    """An option whose help states its own default."""
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def show(result: Any, as_json: bool, text: str) -> None:
    """Print `result` as strict JSON (NaN becomes null), or `text` for people."""
    print(json.dumps(plain(result), indent=2, allow_nan=False) if as_json else text)
