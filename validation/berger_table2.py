"""Berger et al.'s Table 2 beside ours by both methods, from a run of jobs/berger.toml (9,900 mocks)."""

import csv
from importlib.resources import files

import numpy as np

from farm.figures import save_figure
from farm.imaging.correct import calibration, corrections
from farm.imaging.report import offsets_figure
from farm.text import interval
from validation.harness import arguments, campaign, write_table


def published():
    """The paper's corrected magnitudes and categories, by target."""
    lines = (files("farm.data") / "berger_table2.csv").read_text(encoding="utf-8").splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return {f"{row['name']} {row['filter']}": row for row in rows}


def quoted(result):
    """The number that a result's category allows, and its text."""
    if not result.category:
        return np.nan, "no number"
    if result.category == "D":
        return result.limit, f">{result.limit:.2f} D"
    return result.corrected[1], f"{interval(result.corrected)} {result.category}"


def printed(row):
    if row is None:
        return np.nan, "not done"
    mag = float(row["corrected"])
    if row["category"] == "D":
        return mag, f">{mag:.2f} D"
    return mag, f"{interval([mag - float(row['err_lo']), mag, mag + float(row['err_hi'])])} {row['category']}"


def compare(store):
    """A row for each target, and a row that sums up each method."""
    paper, rows, ours = published(), [], {"paper": [], "default": []}
    for stored in corrections(store):
        theirs = paper.get(stored.target)
        mag, text = printed(theirs)
        measured = (
            f">{stored.measured:.2f}"
            if stored.is_limit
            else f"{stored.measured:.2f} ± {stored.measured_err:.2f}"
        )
        row = {"target": stored.target, "measured": measured, "Berger et al.": text}
        for method, found in ours.items():
            mocks = calibration(store, stored.target, method=method)
            result = mocks.correct(stored.measured, stored.measured_err, stored.is_limit)
            value, row[f"{method} method"] = quoted(result)
            alike = theirs and (theirs["category"] == "D") == (result.category == "D") and np.isfinite(value)
            row[f"Δ {method}"] = f"{value - mag:+.2f}" if alike else None
            if theirs:
                found.append((value - mag, theirs["category"], result.category, stored.is_limit))
        rows.append(row)
    return rows, [summed_up(method, found) for method, found in ours.items()]


def summed_up(method, found):
    differences = np.array([delta for delta, _, ours, limit in found if not limit and ours in ("A", "B")])
    return {
        "method": method,
        "detections": len(differences),
        "mean Δ": f"{differences.mean():+.3f}",
        "rms Δ": f"{np.sqrt(np.mean(differences**2)):.3f}",
        "largest Δ": f"{differences[np.argmax(np.abs(differences))]:+.2f}",
        "same category": f"{sum(theirs == ours for _, theirs, ours, _ in found)} of {len(found)}",
    }


def main():
    args = arguments(__doc__)
    store = campaign(args, "berger")
    rows, summary = compare(store)
    write_table(args.out / "berger_table2.md", rows)
    write_table(args.out / "berger_table2_summary.md", summary)
    figure = offsets_figure([result for result in corrections(store) if result.posterior])
    save_figure(figure, args.out / "berger_figure7.png")


if __name__ == "__main__":
    main()
