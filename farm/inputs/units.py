"""Units as people type them."""

import re
import unicodedata
import warnings
from typing import TYPE_CHECKING

from farm.errors import InputError

if TYPE_CHECKING:
    from astropy.units import UnitBase

_NAMES = {
    r"(?i:aa?|å|ang(?:stroms?)?)": "Angstrom",
    r"(?i:[uμ]m|microns?)": "um",
    r"(?i:[uμ]jy|microjansky)": "uJy",
    r"(?i:njy|nanojansky)": "nJy",
    r"(?i:jy)": "Jy",
    r"(?i:flam)": "erg / (s cm2 Angstrom)",
    r"ergs": "erg",
}


def parse_unit(text: object, hint: str) -> "UnitBase":
    """The astropy unit that `text` spells. `hint` tells the user what to give if it spells none."""
    from astropy.units import Unit

    spelled = unicodedata.normalize("NFKC", re.sub("10(?=[⁻⁺])", "10^", str(text))).replace("−", "-")
    for pattern, name in _NAMES.items():
        spelled = re.sub(rf"(?<![^\W\d])(?:{pattern})(?![^\W\d])", name, spelled)
    try:
        with warnings.catch_warnings(action="ignore"):  # about several slashes
            return Unit(spelled)
    except (ValueError, TypeError):
        raise InputError(f"the unit {str(text)!r} is not understood; give {hint}") from None
