"""Berger et al.'s Table 3 beside our masses, and the shift that our own corrected magnitudes give."""

from importlib.resources import files

import numpy as np

import farm
from farm.inputs.tables.reader import read_table
from validation import harness


def published():
    """Each host's log M★ from the paper's rerun on the measured magnitudes, and from its corrected ones."""
    table = read_table(files("farm.data") / "berger_masses.csv", {})
    masses = zip(table.numbers("log_mstar_rerun"), table.numbers("log_mstar_corrected"), strict=True)
    return dict(zip(table.names, masses, strict=True))


def residuals(masses):
    return np.array([masses[name].log_mstar[1] - rerun for name, (rerun, _) in published().items()])


def mass_rows():
    paper = published()
    fits = {
        "Default": farm.fit_sed("berger"),
        "`--preset berger`": farm.fit_sed("berger", "berger"),
    }
    rows = [
        {
            "Host": name,
            **{title: masses[name].log_mstar for title, masses in fits.items()},
            "Paper": f"{rerun:.2f}",
        }
        for name, (rerun, _) in paper.items()
    ]
    offsets = {title: residuals(masses) for title, masses in fits.items()}
    return [
        *rows,
        {"Host": "Mean offset", **{title: f"{dex.mean():+.3f}" for title, dex in offsets.items()}},
        {"Host": "rms", **{title: f"{np.sqrt(np.mean(dex**2)):.3f}" for title, dex in offsets.items()}},
    ]


def shift_rows(store):
    """Measured less corrected log M★. The mean is over the hosts that have a shift in every column."""
    paper, free, preset = published(), farm.fit_sed(store), farm.fit_sed(store, "berger")
    shifts = np.array(
        [
            [mass.shift, preset[mass.name].shift, np.subtract(*paper.get(mass.name, [np.nan] * 2))]
            for mass in free
        ]
    )
    shared = shifts[np.isfinite(shifts).all(axis=1)]

    def cells(values):
        names = "Shift, default", "Shift, `--preset berger`", "Paper's shift"
        return {
            name: f"{value:+.2f}" if np.isfinite(value) else None
            for name, value in zip(names, values, strict=True)
        }

    rows = [
        {
            "Host": mass.name + " †" * mass.unconstrained,
            "Corrected, default": mass.log_mstar,
            **cells(row),
        }
        for mass, row in zip(free, shifts, strict=True)
    ]
    return [*rows, {"Host": f"Mean of {len(shared)}", **cells(shared.mean(axis=0))}] if len(shared) else rows


def main():
    args = harness.arguments(__doc__)
    harness.write_table(args.out / "berger_table3.md", mass_rows())
    harness.write_table(args.out / "berger_table3_shift.md", shift_rows(harness.campaign(args, "berger")))


if __name__ == "__main__":
    main()
