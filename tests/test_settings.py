"""The one resolver of presets, `--set` and `KEY=none`."""

from typing import ClassVar, Literal

import pytest

from farm.errors import InputError
from farm.settings import PresetSettings, Settings, parse_assignments, resolve


class Cut(Settings):
    low: float | None = None
    high: float = 9.0


class Model(PresetSettings):
    presets: ClassVar = {"paper": {"steps": 5, "cut": {"low": 1.0, "high": 2.0}}}

    steps: int = 1
    cut: Cut = Cut()
    dust: Literal["none", "smc"] | None = None


def test_options_lie_above_overrides_and_those_above_the_preset():
    settings = resolve(Model, {"preset": "paper", "steps": 7, "dust": None}, {"steps": 6, "cut.high": 3})
    assert (settings.steps, settings.cut) == (7, Cut(low=1, high=3))
    assert Model.model_validate(settings.model_dump()) == settings


def test_none_unsets_only_what_may_be_unset():
    settings = resolve(Model, {"preset": "paper"}, parse_assignments(["cut.low=none", "dust=none"]))
    assert (settings.cut, settings.dust) == (Cut(high=2), "none")
    assert resolve(Model, {}, {"preset": "none"}) == Model()
    with pytest.raises(InputError, match="steps = 'none'"):
        resolve(Model, {}, {"steps": "none"})


@pytest.mark.parametrize("name", ["papr", 3, ["paper"]])
def test_an_unknown_preset_names_the_known(name):
    with pytest.raises(InputError, match="choose paper or none"):
        resolve(Model, {"preset": name})
