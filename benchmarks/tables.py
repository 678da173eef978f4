"""Reading a catalogue at the limit of 10⁵ rows, in each format, in CPU time."""

import tempfile
from pathlib import Path

import numpy as np
from astropy.table import Table
from openpyxl import Workbook

from benchmarks.harness import cpu_seconds, report
from farm.inputs.tables.reader import MAX_ROWS, read_table
from farm.relation.catalogue import SPELLINGS


def write_catalogues(folder, rng):
    table = Table(
        {"name": [f"G-{row}" for row in range(MAX_ROWS)], "z": rng.uniform(4, 7, MAX_ROWS).round(4)}
    )
    typeset = table.copy()
    for name, mean in (("log_mbh", 7), ("log_mstar", 9)):
        table[name] = rng.normal(mean, 0.5, MAX_ROWS).round(3)
        table[f"{name}_err"] = rng.uniform(0.1, 0.4, MAX_ROWS).round(3)
        typeset[name] = [rf"${value}\pm{err}$" for value, err in table.iterrows(name, f"{name}_err")]
    for suffix in ("csv", "ecsv", "fits"):
        table.write(folder / f"catalogue.{suffix}")
    typeset.write(folder / "catalogue.tex")
    sheet = (book := Workbook(write_only=True)).create_sheet()
    for row in (table.colnames, *table.iterrows()):
        sheet.append(row)
    book.save(folder / "catalogue.xlsx")


def read(path):
    table = read_table(path, SPELLINGS)
    return table.names, table.numbers("z"), table.log_masses("log_mbh"), table.log_masses("log_mstar")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_catalogues(Path(name), np.random.default_rng(0))
        for path in sorted(Path(name).iterdir()):
            report(path.suffix, cpu_seconds(lambda path=path: read(path)), "s")
