"""Doubts about a result. Each is a name that carries its own advice."""

from collections.abc import Mapping, Sequence
from typing import Self


class Flag(str):
    """A doubt's name, which compares and serialises as plain text. `advice` says what to do about it."""

    advice: str

    def __new__(cls, name: str, advice: str = "") -> Self:
        flag = super().__new__(cls, name)
        flag.advice = advice
        return flag


class Flags(list[Flag]):
    """The flags that a fit raised."""

    @classmethod
    def where(cls, conditions: Mapping[Flag, object]) -> Self:
        """The flags whose conditions are true, as in `Flags.where({POOR_FIT: chi2 > limit})`."""
        return cls(flag for flag, holds in conditions.items() if holds)

    def names(self) -> list[str]:
        """The names alone."""
        return [str(flag) for flag in self]

    def bits(self, known: Sequence[Flag]) -> int:
        """As one integer for a cube: bit i stands for `known[i]`, so only ever append to `known`."""
        return sum(1 << place for place, flag in enumerate(known) if flag in self)
