"""Black-hole masses by object name, to be carried into a catalogue beside the stellar masses."""

import numpy as np

from farm.inputs.tables.reader import UserTable

#: The columns that are carried, as `fit-relation` names them.
CARRIED = ("log_mbh", "log_mbh_err_lo", "log_mbh_err_hi", "log_mbh_limit", "noise")


def read_black_holes(table: UserTable) -> dict[str, list[float]]:
    """The `CARRIED` values of each object that has a mass, which may stand on any or all of its rows."""
    mass = table.log_masses("log_mbh", has_other_limits=table.has("filter"))
    values = np.column_stack(
        [mass.value, mass.err_lo, mass.err_hi, mass.limit, table.numbers("noise", np.nan)]
    )
    first: dict[str, int] = {}
    names = table.names
    rows = np.flatnonzero(table.kept & ~np.isnan(mass.value)).tolist()
    firsts = np.arange(len(table))
    firsts[rows] = [first.setdefault(names[row], row) for row in rows]
    table.refuse(
        ((values != values[firsts]) & ~np.isnan(values)).any(axis=1),
        "log_mbh, its errors or noise differ from those on an earlier row of that name; keep one",
    )
    return {name: values[row].tolist() for name, row in first.items()}
