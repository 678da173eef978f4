"""A relation as users name it: a published one, or by its numbers."""

import math
from typing import Any

from pydantic import Field, model_validator

from farm.errors import InputError
from farm.published import PIVOT, PUBLISHED, Relation
from farm.settings import Settings, validate


class RelationChoice(Settings):
    """A published relation's name fills in the numbers that are not given."""

    name: str = Field(min_length=1, description=f"A label, or one of {', '.join(PUBLISHED)}")
    slope: float = Field(ge=-5, le=5, description="Slope of log M_BH against log M★")
    intercept: float = Field(description="log M_BH at log M★ = 0")
    scatter: float = Field(ge=0.05, le=3, description="Vertical intrinsic scatter, dex")

    @model_validator(mode="before")
    @classmethod
    def _fill(cls, given: Any) -> Any:
        given = {"name": given} if isinstance(given, str) else given
        if not isinstance(given, dict) or not isinstance(given.get("name"), str):
            return given
        if (known := PUBLISHED.get(given["name"].lower())) is None:
            if len(given) == 1:
                raise ValueError(
                    f"unknown relation {given['name']!r}; choose from {', '.join(PUBLISHED)}, "
                    "or give a slope, intercept and scatter"
                )
            return given
        numbers = {name: round(getattr(known, name), 6) for name in ("slope", "intercept", "scatter")}
        return {name: value for name, value in numbers.items() if math.isfinite(value)} | given

    @model_validator(mode="after")
    def _plausible(self) -> "RelationChoice":
        if not -5 <= (norm := self.build().norm) <= 15:
            raise ValueError(f"this gives log M_BH = {norm:.3g} at 10⁹ M☉; the intercept is at log M★ = 0")
        return self

    def build(self) -> Relation:
        return Relation(self.slope, self.intercept + PIVOT * self.slope, self.scatter, self.name)


def choose_relation(given: Any) -> Relation:
    """From a name, a mapping of `RelationChoice`'s keys, (slope, intercept, scatter) or a `Relation`."""
    keys = "slope", "intercept", "scatter"
    if isinstance(given, Relation):
        given = {"name": given.label or "custom"} | {key: getattr(given, key) for key in keys}
    elif isinstance(given, str):
        given = {"name": given}
    elif not isinstance(given, dict):
        if not hasattr(given, "__len__") or len(given) != len(keys):
            raise InputError("a relation is a name, or three numbers: slope, intercept and scatter")
        given = dict(zip(keys, given, strict=True))
    return validate(RelationChoice, {"name": "custom"} | given).build()
