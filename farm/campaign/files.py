"""Reads job files and site files, or the dicts that stand for them."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from farm.engine.site import Site
from farm.errors import InputError
from farm.job import Job
from farm.kinds import build_job
from farm.settings import layered, validate, with_overrides
from farm.store import Store

MAX_FILE_BYTES = 10**6

Source = str | Path | Mapping[str, Any]


def read_job(source: Source, overrides: Mapping[str, Any] | None = None, store: Store | None = None) -> Job:
    """The job of a file or dict, above what the release of the `store` that it continues implies."""
    if isinstance(source, Mapping):
        data, label, folder = source, "", Path.cwd()
    else:
        path = Path(source).expanduser()
        data, label, folder = _read_toml(path), str(source), path.resolve().parent
    implied = store.implied_settings if store and store.kind == data.get("kind") else {}
    return build_job(with_overrides(layered(implied, data), overrides), label, folder)


def read_site(source: Source | None, workers: int | None = None, cell_timeout: float | None = None) -> Site:
    """The site of a file or dict, with the options that stand above it."""
    data, label = source or {}, ""
    if isinstance(data, str | Path):
        data, label = _read_toml(Path(data).expanduser()), str(source)
    site = validate(Site, data if cell_timeout is None else {**data, "cell_timeout": cell_timeout}, label)
    return site if workers is None else site.with_workers(workers)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            contents = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(contents) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of 1 MB; write long axes as {{start, stop, num}}")
    try:
        text = contents.decode("utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a job or site file") from None
    except ValueError as error:
        number = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1].strip()[:100] if number else ""
        raise InputError(f"{path} is not valid TOML: {error}" + (f": {line}" if line else "")) from None
