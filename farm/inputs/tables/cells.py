"""What the text in a table's cell means: a column's name, a measurement or a flag."""

import math
import re
import unicodedata

NAN = math.nan
BELOW, ABOVE = -1, 1

#: Text that spreadsheets would run as a formula. The writer puts an apostrophe before it.
FORMULA = re.compile(r"'*\s*[=+\-@]")

#: No number or heading is longer, and the patterns below are slow on long text.
_LONGEST = 200
_MISSING = {
    "",
    "nan",
    "<na>",
    "na",
    "n/a",
    "#n/a",
    "null",
    "none",
    "-",
    "--",
    "---",
    "...",
    "\\nodata",
    "\\ldots",
}
_FLAGS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], 1),
    **dict.fromkeys(["false", "f", "no", "n", "0", "=", *_MISSING], 0),
}
_LIMIT_SIGNS = {
    **dict.fromkeys(["<", "<=", "≤", "≲", "upper"], BELOW),
    **dict.fromkeys([">", ">=", "≥", "≳", "lower"], ABOVE),
}
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "—": "-", "$": None, "{": None, "}": None})
_SIZE = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?"
_MEASUREMENT = re.compile(
    rf"""(?P<limit>[<>]=?|[≤≥≲≳])? \s* (?P<value>[+-]?{_SIZE}) \s* \(?
    (?: (?:±|\+/?-|\\pm) \s* (?P<both>-?{_SIZE})
      | \^?\+ (?P<up>{_SIZE}) [\s_/,]* - (?P<down>{_SIZE})
      | _?- (?P<down_first>{_SIZE}) [\s^/,]* \+ (?P<up_last>{_SIZE})
    )? \)?""",
    re.VERBOSE,
)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_UNIT = re.compile(r"\s*\[([^\[\]]*)\]$|(?<!log)(?<!log10)(?<!log )(?<!log10 )(?<!\s)\s*\(([^()]*)\)$", re.I)
_SOLAR = re.compile(r"/\s*m[\W_]*(?:sun|sol(?:ar)?|odot)?[\W_]*?(?=\)|$)|_m_?(?:sun|sol)$")


def split_unit(heading: str) -> tuple[str, str | None]:
    """`wave [um]` or `wave (um)` as the name and the unit. The bracket of `log(M)` is no unit."""
    match = _UNIT.search(heading)
    if not match or not match.start() or heading[: match.start()].lower().endswith(("log", "log10")):
        return heading, None
    return heading[: match.start()], (match[1] or match[2] or "").strip() or None


def plain_name(heading: str) -> str:
    """A column's name without what varies between authors: `log10(M_BH/Msun)` is `logmbh`."""
    name = (
        split_unit(unicodedata.normalize("NFKC", heading[:_LONGEST]).strip())[0]
        .casefold()
        .translate(_TYPOGRAPHY)
    )
    name = re.sub(r"log_?10", "log", _SOLAR.sub("", re.sub(r"[*∗★⋆]", "star", name)))
    name = re.sub(r"^\+|\+$", "plus", re.sub(r"^-|-$", "minus", name))
    return re.sub(r"[\W_]", "", name)


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHY).strip().lower()


def may_group_thousands(cell: str) -> bool:
    """Whether `3,100` or `3.100` could as well be three thousand one hundred."""
    return bool(_THOUSANDS.fullmatch(cell))


def measurement(cell: str, decimal_comma: bool = False) -> tuple[float, float, float, int] | None:
    """The value, its lower and upper errors and its limit sign; None if the text is no number.

    Either decimal mark is taken, but in `3,100` or `3.100` only the table's own.
    """
    text = _tidy(cell)
    if len(text) > _LONGEST:
        return None
    if text in _MISSING:
        return NAN, NAN, NAN, 0
    if may_group_thousands(text) and ("," in text) != decimal_comma:
        return None
    text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    if text.lstrip("+-") in ("inf", "infinity"):
        return float(text), NAN, NAN, 0
    if not (match := _MEASUREMENT.fullmatch(text)):
        return None
    down = match["both"] or match["down"] or match["down_first"] or NAN
    up = match["both"] or match["up"] or match["up_last"] or NAN
    return float(match["value"]), float(down), float(up), _LIMIT_SIGNS.get(match["limit"], 0)


def is_number(cell: str) -> bool:
    """Whether the cell holds a measurement, with either decimal mark."""
    found = measurement(cell) or measurement(cell, decimal_comma=True)
    return found is not None and not math.isnan(found[0])


def flag(cell: str, sign: int) -> int | None:
    """`sign` for true, 0 for false or empty, the sign of `<` or `>`, and None for anything else."""
    text = re.sub(r"[.,]0*(e[+-]?0+)?$", "", _tidy(cell)) if cell[:1].isdigit() else _tidy(cell)
    return sign * _FLAGS[text] if text in _FLAGS else _LIMIT_SIGNS.get(text)


def users_text(cell: str) -> str:
    """The text without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
