"""The `farm` command: thin verbs over the Python API, which each imports only when it runs."""

import gc
import sys

import typer

from farm.cli import campaigns, correct, fit_host, fit_sed, fit_spectrum, mock_survey, relation
from farm.errors import InputError, RunError
from farm.threads import use_one_thread

app = typer.Typer(
    help="Simulate JWST observations of early black holes and their hosts, and correct for what they miss.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for verbs in (campaigns, fit_spectrum, mock_survey, fit_host, correct, fit_sed, relation):
    app.add_typer(verbs.app)


def main() -> None:
    use_one_thread()
    # Most objects are the libraries' own and live to the end, so collecting often only slows imports.
    gc.set_threshold(100_000)
    try:
        app(prog_name="farm")
    except (InputError, RunError, OSError) as error:
        print(f"farm: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, RunError) else 2)
    finally:
        gc.freeze()  # spares the exit a last walk over all of them
