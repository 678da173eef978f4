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
MISSING = {"", "nan", "<na>", "na", "n/a", "#n/a", "null", "none", "-", "--", "---", "..."}
_FLAGS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], 1),
    **dict.fromkeys(["false", "f", "no", "n", "0", "=", *MISSING], 0),
}
_LIMIT_SIGNS = {
    **dict.fromkeys(["<", "<=", "≤", "≲", "upper"], BELOW),
    **dict.fromkeys([">", ">=", "≥", "≳", "lower"], ABOVE),
}
_TYPOGRAPHY = str.maketrans("−–—", "---", "${}")
_SUPERSCRIPT = re.compile("(?<=10)(?=[⁰¹²³⁴-⁹⁻])")
#: What LaTeX's commands stand for. Any other stands for its own name, as `\log` and `\Msun` do.
_TEX = {
    r"\\(tablenotemark|footnote|tnote|phantom)\{[^{}]*\}|\^\{?(\\rm )?([a-z]|\\d?dag(ger)?)\b\}?": "",
    r"(?<=\d)\$?\^\{?(\*|\\star|\\ast)\}?": "",
    r"\\(nodata|[lc]?dots|colhead|ph[nds]|rm|bf|it|(math|text)(rm|bf|it|sc)?|left|right)\b\s*": "",
    r"\\[,;! ]|~": " ",
    r"\\pm": "±",
    r"\\times": "×",
    r"\\(star|ast)": "*",
    r"\\bullet": "BH",
    r"\\(lesssim|leq?|lt|la)(?![a-z])": "<",
    r"\\(gtrsim|geq?|gt|ga)(?![a-z])": ">",
}
_TEX_GROUPS = "|".join(f"(?P<_{place}>{command})" for place, command in enumerate(_TEX))
_TEX_PATTERN = re.compile(rf"(?=[\\^$~])(?:{_TEX_GROUPS})")
_TEX_MEANING = {f"_{place}": meaning for place, meaning in enumerate(_TEX.values())}
_SIZE = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?"
_MEASUREMENT = re.compile(
    rf"""(?P<limit>[<>]=?|[≤≥≲≳])? \s* (?:\((?=.*\).))? (?P<value>[+-]?{_SIZE}) \s* \(?
    (?: (?:±|\+/?-) \s* (?P<both>-?{_SIZE})
      | (?:\^\+?|\+) (?P<up>{_SIZE}) \s* (?:_-?|[/,]?\s*-) (?P<down>{_SIZE})
      | (?:_-?|-) (?P<down_first>{_SIZE}) \s* (?:\^\+?|[/,]?\s*\+) (?P<up_last>{_SIZE})
    )? \)? (?: (?:\s*[×x]\s*10\^|(?<=\))e) (?P<power>[+-]?\d\d?) )?""",
    re.VERBOSE,
)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_UNIT = re.compile(r"\s*\[([^\[\]]*)\]$|(?<!log)(?<!log10)(?<!log )(?<!log10 )(?<!\s)\s*\(([^()]*)\)$", re.I)
_SOLAR = re.compile(r"/\s*m[\W_]*(?:sun|sol(?:ar)?|odot)?[\W_]*?(?=\)|$)|_m_?(?:sun|sol)$")


def without_tex(text: str) -> str:
    """LaTeX as plain text, less its footnote marks."""
    translated = _TEX_PATTERN.sub(lambda found: _TEX_MEANING[str(found.lastgroup)], text)
    return re.sub(r"[\\${}]", "", translated).strip()


def tidy(cell: str) -> str:
    """The cell in lower case and plain typography."""
    text = without_tex(cell) if "\\" in cell or "$" in cell else cell
    return unicodedata.normalize("NFKC", _SUPERSCRIPT.sub("^", text)).translate(_TYPOGRAPHY).strip().lower()


def split_unit(heading: str) -> tuple[str, str | None]:
    """`wave [um]` or `wave (um)` as the name and the unit. The bracket of `log(M)` is no unit."""
    match = _UNIT.search(heading)
    if not match or not match.start() or re.search(r"log(_?10)?$", heading[: match.start()], re.I):
        return heading, None
    return heading[: match.start()], (match[1] or match[2] or "").strip() or None


def plain_name(heading: str) -> str:
    """A column's name without what varies between authors: `log10(M_BH/Msun)` is `logmbh`."""
    name = split_unit(tidy(heading[:_LONGEST]))[0]
    name = re.sub(r"log_?10", "log", _SOLAR.sub("", re.sub(r"[*∗★⋆]", "star", name)))
    name = re.sub(r"^\+|\+$", "plus", re.sub(r"^-|-$", "minus", name))
    return re.sub(r"[\W_]", "", name)


def may_group_thousands(cell: str) -> bool:
    """Whether `3,100` or `3.100` could as well be three thousand one hundred."""
    return bool(_THOUSANDS.fullmatch(cell))


def measurement(cell: str, decimal_comma: bool = False) -> tuple[float, float, float, int] | None:
    """The value, its lower and upper errors and its limit sign; None if the text is no number.

    Either decimal mark is taken, but in `3,100` or `3.100` only the table's own.
    """
    if len(cell) > _LONGEST:
        return None
    text = tidy(cell)
    if text in MISSING:
        return NAN, NAN, NAN, 0
    if may_group_thousands(text) and ("," in text) != decimal_comma:
        return None
    if not (match := _MEASUREMENT.fullmatch(re.sub(r"(?<=\d),(?=\d)", ".", text))):
        return (float(text), NAN, NAN, 0) if re.fullmatch(r"[+-]?inf(inity)?", text) else None
    down = match["both"] or match["down"] or match["down_first"] or NAN
    up = match["both"] or match["up"] or match["up_last"] or NAN
    scale, limit = 10.0 ** int(match["power"] or 0), _LIMIT_SIGNS.get(match["limit"], 0)
    return scale * float(match["value"]), scale * float(down), scale * float(up), limit


def is_number(cell: str) -> bool:
    """Whether the cell holds a measurement, with either decimal mark."""
    found = measurement(cell) or measurement(cell, decimal_comma=True)
    return found is not None and not math.isnan(found[0])


def flag(cell: str, sign: int) -> int | None:
    """`sign` for true, 0 for false or empty, the sign of `<` or `>`, and None for anything else."""
    text = re.sub(r"[.,]0*(e[+-]?0+)?$", "", tidy(cell)) if cell[:1].isdigit() else tidy(cell)
    return sign * _FLAGS[text] if text in _FLAGS else _LIMIT_SIGNS.get(text)


def users_text(cell: str) -> str:
    """The text without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
