"""Building blocks of every settings model, and their validation into one plain message."""

import difflib
import hashlib
import tomllib
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cache, reduce
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from farm.errors import InputError

MAX_AXIS_LENGTH = 10**7
COORDINATE_DIGITS = 12
_LARGE_FILE_BYTES = 2**25


class Settings(BaseModel):
    """Immutable and strictly typed. A field's `description` is its comment in `farm init`.

    Strict mode takes TOML's lists only as `list`, so write a pair as `Range`, not as a tuple.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, validate_default=True
    )

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        # TOML has no null, so the word "none" unsets any setting that may be unset.
        unset = [key for key, value in data.items() if isinstance(value, str) and value.lower() == "none"]
        optional = [key for key in unset if key in cls.model_fields and _may_be_unset(cls, key)]
        return cls.completed({**data, **dict.fromkeys(optional)})

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        """What was given, with any defaults that depend on it. Overrides call this one too."""
        return given


def _may_be_unset(model: type[BaseModel], key: str) -> bool:
    choices = get_args(model.model_fields[key].annotation)
    return type(None) in choices and not any("none" in get_args(choice) for choice in choices)


class PresetSettings(Settings):
    """Settings with named set-ups. The one that `preset` names lies beneath whatever else is given."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    preset: str | None = Field(None, description="A paper's own set-up, beneath the settings that you give")

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        name = given.get("preset")
        if name is None:
            return super().completed(given)
        if not isinstance(name, str) or name not in cls.presets:
            raise ValueError(f"unknown preset {name!r}; choose {', '.join(cls.presets)} or none")
        return super().completed(layered(cls.presets[name], given))


S = TypeVar("S", bound=BaseModel)


def round_coordinate(value: float) -> float:
    """Round away the last bits, so that 8.1 is the same cell typed or spaced by `linspace`."""
    return float(f"{value:.{COORDINATE_DIGITS}g}") + 0.0


class _Spacing(Settings):
    start: float
    stop: float
    num: int = Field(ge=1, le=100_000)


def _expand_axis(value: Any) -> Any:
    if isinstance(value, Mapping):
        spacing = _Spacing.model_validate(value)
        return np.linspace(spacing.start, spacing.stop, spacing.num).tolist()
    return [value] if isinstance(value, int | float) else value


def _sort_axis(values: list[float]) -> list[float]:
    rounded = sorted(map(round_coordinate, values))
    if len(set(rounded)) < len(rounded):
        raise ValueError("a value is repeated; list each once")
    return rounded


def _check_range(pair: list[float]) -> list[float]:
    if pair[0] > pair[1]:
        raise ValueError("write it as [low, high]")
    return pair


def within(low: float, high: float, remedy: str = "give values") -> AfterValidator:
    """Annotates a list whose values must all lie from `low` to `high`."""

    def check(values: list[float]) -> list[float]:
        if not low <= min(values) <= max(values) <= high:
            raise ValueError(f"{remedy} between {low:g} and {high:g}")
        return values

    return AfterValidator(check)


def resolve_path(value: Any, info: ValidationInfo) -> Path:
    """A relative path is taken from the folder of the file that names it.

    Only a store's own settings, which have absolute paths and no folder, may name what is not there:
    a store copied to another machine can still be reduced.
    """
    if not isinstance(value, str | Path):
        raise ValueError("give a path, in quotes")
    folder, given = (info.context or {}).get("folder"), Path(value).expanduser()
    path = ((folder or Path.cwd()) / given).resolve()
    if (folder or not given.is_absolute()) and not path.exists():
        raise ValueError(f"{path} does not exist (paths are relative to the file that names them)")
    return path


def checksum(path: Path) -> str:
    """SHA-256 of a file, or of a folder's files other than those under a `.` or `_` name."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_file():
        stat = path.stat()
        # Many targets share one mosaic. A small file may be rewritten within a tick of the clock.
        digested = _file_checksum if stat.st_size > _LARGE_FILE_BYTES else _file_checksum.__wrapped__
        return digested(path, stat.st_size, stat.st_ctime_ns)
    digest = hashlib.sha256()
    for member in sorted(path.rglob("*")):
        inner = member.relative_to(path)
        if member.is_file() and not any(part[0] in "._" for part in inner.parts):
            digest.update(f"{inner.as_posix()}={checksum(member)}\n".encode())
    return "sha256:" + digest.hexdigest()


@cache
def _file_checksum(path: Path, *_state: int) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def _dump_path(path: Path, info: SerializationInfo) -> str:
    return checksum(path) if (info.context or {}).get("checksums") else str(path)


#: A number, a list or `{start, stop, num}`, held as ascending distinct values.
AxisValues = Annotated[
    list[float], Field(min_length=1), BeforeValidator(_expand_axis), AfterValidator(_sort_axis)
]
#: `[low, high]`.
Range = Annotated[list[float], Field(min_length=2, max_length=2), AfterValidator(_check_range)]
#: A file or folder that a campaign depends on. Its contents, not its place, identify it.
InputPath = Annotated[Path, BeforeValidator(resolve_path), PlainSerializer(_dump_path, when_used="json")]


def fingerprint(settings: BaseModel, exclude: Iterable[str] = ()) -> dict[str, Any]:
    """The settings as JSON values, with a checksum in place of each `InputPath`."""
    return settings.model_dump(mode="json", exclude=set(exclude), context={"checksums": True})


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Turn `--set a.b=1` words into `{"a.b": 1}`. A value that is not TOML is taken as text."""
    parsed = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{assignment!r} is not of the form key=value")
        try:
            parsed[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            parsed[key.strip()] = text
    return parsed


def layered(beneath: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Both tables as one, key by key at every depth. Where both have a value, `above` wins."""
    merged = {**beneath, **above}
    for key in beneath.keys() & above.keys():
        if isinstance(beneath[key], Mapping) and isinstance(above[key], Mapping):
            merged[key] = layered(beneath[key], above[key])
    return merged


def with_overrides(data: Mapping[str, Any], overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """A copy of `data` with each dotted key set. A number in a key picks an entry of a list."""
    merged = deepcopy(dict(data))
    for dotted, value in (overrides or {}).items():
        *parents, last = dotted.split(".")
        table: Any = merged
        try:
            for parent in parents:
                if isinstance(table, dict) and table.get(parent) is None:
                    table[parent] = {}
                table = table[int(parent) if isinstance(table, list) else parent]
            table[int(last) if isinstance(table, list) else last] = value
        except (TypeError, ValueError, IndexError):
            raise InputError(f"cannot set {dotted}: {'.'.join(parents)} has no such entry") from None
    return merged


def without_presets(model: type[Settings], data: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings less each one that some preset sets, so that a newly chosen preset can take effect."""

    def less(table: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
        inner = {key: less(table[key], keys[key]) for key in table if isinstance(keys.get(key), Mapping)}
        return {key: value for key, value in table.items() if key not in keys} | inner

    return reduce(less, getattr(model, "presets", {}).values(), dict(data))


def resolve(model: type[S], options: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> S:
    """A fit's settings: the defaults, then its preset, then `overrides`, then `options`.

    Both are by dotted key. `options` are a verb's own keywords, among which None means "not given".
    """
    given = {key: value for key, value in options.items() if value is not None}
    return validate(model, with_overrides({}, {**(overrides or {}), **given}))


def validate(model: type[S], data: Mapping[str, Any], source: str = "", folder: Path | None = None) -> S:
    """Build `model` from plain data, or raise one `InputError` naming each key, value and remedy."""
    try:
        return model.model_validate(_builtin(data), context={"folder": folder})
    except ValidationError as error:
        problems = list(dict.fromkeys(_describe(problem, model) for problem in error.errors()))
        more = [f"and {len(problems) - 5} more"] if len(problems) > 5 else []
        raise InputError((f"{source}: " if source else "") + "; ".join(problems[:5] + more)) from None


def _builtin(value: Any) -> Any:
    """Callers pass arrays and tuples where a file would hold numbers and lists."""
    if isinstance(value, np.ndarray) and hasattr(value, "unit"):
        raise InputError(f"{value} has a unit; give a plain number, in the unit that the setting documents")
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _builtin(item) for key, item in value.items()}
    return [_builtin(item) for item in value] if isinstance(value, list | tuple) else value


def _describe(problem: ErrorDetails, model: type[BaseModel]) -> str:
    # Pydantic adds a union member's type to the location; users know only the keys.
    key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    if problem["type"] == "missing":
        return f"{key} is missing; add it"
    if problem["type"] == "extra_forbidden":
        name = str(problem["loc"][-1])
        close = difflib.get_close_matches(name.lower(), known := dict(_keys(model)), n=1)
        return f"unknown key {key}; " + (f"did you mean {known[close[0]]}?" if close else "remove it")
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not key or isinstance(problem["input"], Mapping):
        return f"{key}: {reason}" if key else reason
    shown = repr(problem["input"])
    return f"{key} = {shown if len(shown) < 80 else shown[:77] + '...'}: {reason}"


def _keys(annotation: Any, prefix: str = "") -> Iterable[tuple[str, str]]:
    """Each key anywhere in a model, with its dotted name."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield from _keys(field.annotation, f"{prefix}{name}.")
            yield name, prefix + name
    for argument in get_args(annotation):
        yield from _keys(argument, prefix)
