"""Options and printing that all verbs share."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from farm.text import plain

if TYPE_CHECKING:
    from farm.inference.result import Result

T = TypeVar("T")

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated.")
]
Preset = Annotated[
    str | None, typer.Option("--preset", metavar="NAME", help="A paper's own set-up, beneath other options.")
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="NAME=COLUMN", help="The table's own name for a column; may be repeated."
    ),
]
Missing = Annotated[
    list[str] | None,
    typer.Option("--missing", metavar="VALUE", help="What the table writes for no value; may be repeated."),
]


def option(metavar: str, text: str, *names: str) -> Any:
    """An option whose help states its own default."""
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def changes(assignments: list[str] | None) -> dict[str, Any]:
    """The words of `--set`, as the `overrides` of a Python twin."""
    from farm.settings import parse_assignments

    return parse_assignments(assignments or [])


def call_twin(twin: Callable[..., T], options: Mapping[str, object]) -> T:
    """Call a verb's Python twin with those of the command's options that it has a parameter for."""
    return twin(**{name: options[name] for name in inspect.signature(twin).parameters if name in options})


def show_result(result: "Result", as_json: bool) -> None:
    """Print a fitter's result."""
    show(result.summary(), as_json, str(result))


def show(result: Any, as_json: bool, text: str) -> None:
    """Print `result` as strict JSON (NaN becomes null), or `text` for people."""
    print(json.dumps(plain(result), indent=2, allow_nan=False) if as_json else text)
