"""Stellar masses under one initial mass function (IMF) or another."""

import math
from typing import Literal

Imf = Literal["kroupa", "chabrier", "salpeter"]

#: A galaxy's mass over its mass with a Salpeter IMF: Madau & Dickinson (2014), §3.
_OF_SALPETER = {"kroupa": 0.66, "chabrier": 0.61, "salpeter": 1.0}


def imf_offset_dex(source: Imf, target: Imf) -> float:
    """What to add to log₁₀ of a stellar mass that assumes the IMF `source`, to have it for `target`."""
    return math.log10(_OF_SALPETER[target] / _OF_SALPETER[source])
