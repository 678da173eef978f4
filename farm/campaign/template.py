"""`farm init`: a commented job file, generated from the job's settings model."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import tomli_w
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from farm.kinds import job_class


def init(kind: str) -> str:
    """A job file that runs as it is. Every other setting is there, commented out, with its default.

    Args:
        kind: A built-in kind of campaign, or `module:Class` for your own.
    """
    job = job_class(kind, Path.cwd())
    return "\n".join(_table(job.Settings, {"kind": kind, "seed": 1, **job.example}, "")).strip() + "\n"


def nested_model(annotation: Any) -> type[BaseModel] | None:
    """The settings model that a field holds, alone or in a list or table."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(nested_model, get_args(annotation))), None)


def default_of(field: FieldInfo) -> Any:
    return None if field.is_required() else to_jsonable_python(field.get_default(call_default_factory=True))


def toml_value(value: Any) -> str:
    """On one line; tomli-w would spread lists and tables over several."""
    if isinstance(value, Mapping):
        pairs = [f"{key} = {toml_value(item)}" for key, item in value.items() if item is not None]
        return f"{{ {', '.join(pairs)} }}" if pairs else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").strip()


def _table(
    model: type[BaseModel], given: Mapping[str, Any], prefix: str, defaults: Mapping[str, Any] | None = None
) -> Iterator[str]:
    """TOML wants a table's own keys before its sub-tables."""
    later: list[str] = []
    for name, field in model.model_fields.items():
        inner, value = nested_model(field.annotation), given.get(name)
        default = (defaults or {}).get(name, default_of(field))
        comment = textwrap.wrap(field.description or "", 100, initial_indent="# ", subsequent_indent="# ")
        is_table = inner is field.annotation
        if inner and is_table:
            body = _table(inner, value or {}, f"{prefix}{name}.", default)
            later += ["", *comment, f"[{prefix}{name}]", *body]
        elif inner and isinstance(value, list) and all(isinstance(entry, Mapping) for entry in value):
            later += ["", *comment]
            for entry in value:
                later += [f"[[{prefix}{name}]]", *_table(inner, entry, f"{prefix}{name}.")]
        elif name in given:
            yield from (*comment, f"{name} = {toml_value(value)}")
        else:
            yield from (*comment, f"# {name} = {'...' if default is None else toml_value(default)}")
    yield from later
