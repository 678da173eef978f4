"""A relation fit on one page."""

from dataclasses import asdict
from pathlib import Path

from farm.figures import Table
from farm.relation.figures.page import fit_sections
from farm.relation.fit import RelationFit
from farm.report.page import Report, flattened, write_page


def write_fit_page(fit: RelationFit, out: str | Path = "relation-report") -> Report:
    """Write index.html, and each figure as PNG and PDF, into the folder `out`."""
    record = fit.provenance.summary()
    inputs = [
        asdict(each) | {"columns": str(each).removeprefix(each.source)} for each in fit.provenance.inputs
    ]
    sections = {
        **fit_sections(fit),
        "Notes": [Table("", [{"note": note} for note in fit.notes])] if fit.notes else [],
        "Settings": [
            Table("", [{"key": key, "value": value} for key, value in flattened(record["settings"])])
        ],
        "Provenance": [Table(f"Read by agn-farm {record['version']}", inputs)],
    }
    warning = "\n".join(f"{flag}: {flag.advice}" for flag in fit.flags)
    return write_page(Path(out).expanduser(), "The M_BH–M★ relation", fit.answer(), sections, warning)
