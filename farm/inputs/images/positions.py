"""The positions of stars, as users give them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from farm.errors import InputError
from farm.inputs.images.psf import MAX_PSFS
from farm.inputs.images.stamp import Image

_SPELLINGS = {
    "x": ["x_image", "xcentroid", "x_pix", "xpix"],
    "y": ["y_image", "ycentroid", "y_pix", "ypix"],
    "ra": ["alpha_j2000", "raj2000", "ra_deg", "ra_icrs", "right_ascension"],
    "dec": ["delta_j2000", "dej2000", "decj2000", "dec_deg", "de_icrs", "declination"],
}
_PAIR = re.compile(r"\s*([-+.\d:hms]+d?)(?:\s*,\s*|\s+)([-+.\d:dms]+)\s*")


def read_positions(source: Any, image: Image) -> list[tuple[float, float]]:
    """The (x, y) in the image, from 0, of each position.

    Args:
        source: A table or its path, with `ra` and `dec` or else `x` and `y`; or a list of such paths and of
            pairs. A pair is two pixels counted from 1, or text: "865,332", "34.42d,-5.11d" or
            "2:17:41,-5:06:40".
    """
    if isinstance(source, np.ndarray) and not source.dtype.names:
        source = source.tolist()
    is_list = isinstance(source, list | tuple) and not any(isinstance(item, dict) for item in source)
    if not is_list or (len(source) == 2 and all(isinstance(item, int | float) for item in source)):
        source = [source]
    places = [place for item in source for place in _places(item, image)]
    if not 1 <= len(places) <= MAX_PSFS:
        raise InputError(f"--stars holds {len(places)} positions; give 1 to {MAX_PSFS}")
    return places


def _places(item: Any, image: Image) -> list[tuple[float, float]]:
    if isinstance(item, str) and not Path(item).exists() and (pair := _PAIR.fullmatch(item)):
        if re.search("[:hd]", item):
            return [image.pixel_of(pair[1], pair[2])]
        item = pair.groups()
    if (
        isinstance(item, Sequence | np.ndarray)
        and len(item) == 2
        and all(np.isscalar(value) for value in item)
    ):
        try:
            return [(float(item[0]) - 1, float(item[1]) - 1)]
        except ValueError:
            raise InputError(f"--stars {item[0]},{item[1]} is no pair of pixels") from None
    from farm.inputs.tables.reader import read_table

    table = read_table(item, _SPELLINGS, max_rows=MAX_PSFS)
    if table.has("ra") and table.has("dec"):
        return [image.pixel_of(*place) for place in zip(table.text("ra"), table.text("dec"), strict=True)]
    x, y = table.numbers("x"), table.numbers("y")
    table.refuse(np.isnan(x + y), "x or y is missing")
    return list(zip((x - 1).tolist(), (y - 1).tolist(), strict=True))
