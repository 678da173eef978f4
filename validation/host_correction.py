"""Whether corrected host magnitudes are right, judged on fresh mocks that the correction has not seen.

Coverage of both methods for J159-02 in F356W, and, given FARM_REFERENCE_DATA, how much of the bias from a
mismatched WebbPSF the correction removes.
"""

import os
from pathlib import Path

import numpy as np

from farm.imaging.correct import calibration
from farm.imaging.scene import UNCONVERGED, has_flag
from farm.job import DONE
from farm.store import Store
from validation.harness import arguments, campaign, write_table

J159 = {
    "name": "J159-02",
    "filter": "F356W",
    "z": 6.381,
    "exposure_s": 1578,
    "quasar_mag": 19.543,
    "host_mag": 23.98,
    "host_mag_err": 0.16,
}
UNDER_22 = J159 | {"name": "22 mag quasar", "exposure_s": 3100, "quasar_mag": 22, "mag_range": [22, 27]}
UNDER_19_5 = UNDER_22 | {"name": "19.5 mag quasar", "quasar_mag": 19.5, "mag_range": [21, 26]}


def run(args, name, seed, galaxies, targets, **more):
    job = {"kind": "host-bias", "seed": seed, "galaxies": galaxies, "targets": targets, **more}
    return campaign(args, job, name)


def corrected(mocks, fresh, own_errors):
    """Each fresh mock's correction, with its fit's own error or none."""
    low, _, high = fresh["observed_host_mag"].values.T
    errors = (high - low) / 2 * own_errors
    return [
        mocks.correct(float(mag), float(err))
        for mag, err in zip(fresh["mag_observed"].values, errors, strict=True)
    ]


def coverage(args):
    """300 mocks correct 1,000 others, whose input magnitudes are spread evenly over the same range."""
    store = run(args, "host_coverage", 1, 300, [J159])
    fresh = Store.open(run(args, "host_coverage_fresh", 2, 1000, [J159])).dataset().isel(target=0).load()
    rows = []
    for method in ("default", "paper"):
        for truth in ("mag_truth", "mag_input"):
            mocks = calibration(store, method=method, truth=truth)
            for own_errors in (True, False):
                pairs = zip(corrected(mocks, fresh, own_errors), fresh[truth].values, strict=True)
                ranks = np.array([result.posterior.cdf(mag) for result, mag in pairs if result.posterior])
                inside = {
                    f"in {share:.0%}": np.mean(np.abs(ranks - 0.5) < share / 2) for share in (0.68, 0.95)
                }
                setup = {"method": method, "truth": truth, "error": "the fit's" if own_errors else "0"}
                rows.append(
                    setup | {"given a number": len(ranks)} | {k: round(v, 3) for k, v in inside.items()}
                )
    return rows


def mismatch(args, reference_data):
    """The detector corner's PSF makes the images, and the fit is given a star from its centre."""
    psf = {
        role: str(reference_data / f"psf/webbpsf090_F356W_os4_{where}.fits")
        for role, where in (("sky", "corner"), ("star", "centre"))
    }
    targets = [UNDER_22, UNDER_19_5]
    store = run(args, "host_mismatch", 1, 300, targets, psf=psf, preset="berger")
    cube = Store.open(run(args, "host_mismatch_fresh", 2, 200, targets, psf=psf, preset="berger")).dataset()
    bias, health = [], []
    for label in cube["target"].values.tolist():
        fresh = cube.sel(target=label).load()
        bias += bias_rows(label, fresh, corrected(calibration(store, label), fresh, own_errors=True))
        both = [fresh, Store.open(store).dataset().sel(target=label)]
        status, ess, flags = (
            np.concatenate([c[name].values for c in both]) for name in ("status", "ess", "flags")
        )
        flagged = has_flag(flags, UNCONVERGED)
        health.append(
            {
                "target": label,
                "mocks": len(status),
                "failed": np.count_nonzero(status != DONE),
                "flagged unconverged": np.count_nonzero(flagged),
                "under 400 samples, unflagged": np.count_nonzero((ess < 400) & ~flagged),
            }
        )
    return bias, health


def bias_rows(label, fresh, results):
    """Mean errors by true magnitude, and over all hosts that the correction constrains."""
    truth = fresh["mag_truth"].values
    raw = fresh["mag_observed"].values - truth
    left = np.array([result.corrected[1] for result in results]) - truth
    constrained = np.array([result.category in ("A", "B") for result in results])
    groups = {f"{mag} ± 0.5": np.abs(truth - mag) < 0.5 for mag in range(22, 27)} | {
        "all": np.isfinite(truth)
    }
    rows = []
    for name, members in groups.items():
        if members.sum() < 10:
            continue
        row = {
            "target": label,
            "true magnitude": name,
            "mocks": members.sum(),
            "raw bias": mean(raw[members]),
        }
        row["constrained"] = (kept := members & constrained).sum()
        if kept.sum() >= 10:
            row |= {"their raw bias": mean(raw[kept]), "corrected": mean(left[kept])}
            row["removed"] = round(1 - abs(left[kept].mean() / raw[kept].mean()), 2)
        rows.append(row)
    return rows


def mean(values):
    return round(float(np.mean(values)), 3)


def main():
    args = arguments(__doc__)
    write_table(args.out / "host_coverage.md", coverage(args))
    if not (folder := os.environ.get("FARM_REFERENCE_DATA")):
        print("FARM_REFERENCE_DATA is not set, so the WebbPSF mismatch study is skipped")
        return
    bias, health = mismatch(args, Path(folder))
    write_table(args.out / "host_mismatch.md", bias)
    write_table(args.out / "host_mismatch_fits.md", health)


if __name__ == "__main__":
    main()
