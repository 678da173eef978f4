"""Ziparo et al. (2026), Fig. 2: the maps, their boundaries, and what the paper's own rule would give."""

import farm
from farm.figures import save_figure
from farm.kinds import stored_job
from farm.settings import with_overrides
from farm.spectra.figures import maps_figure
from farm.spectra.selection import INSIDE
from farm.store import Store
from validation.harness import arguments, campaign, write_table

HOSTS = [8, 10, 11, 12]
#: A few points of the paper's maps, with enough spectra to fix each to 0.005.
POINTS = {
    "realizations": 10_000,
    "controls": 10_000,
    "grid.log_mstar": HOSTS,
    "grid.log_mbh": [6, 6.5, 7, 7.5, 8, 8.5],
}


def point_rows(selection):
    return [
        {"noise": float(noise), "log M_BH": float(log_mbh)}
        | {f"log M★ = {host}": f"{selection(host, log_mbh, noise=noise):.2f}" for host in HOSTS}
        for noise in selection.noise
        for log_mbh in selection.log_mbh
    ]


def boundary_rows(selection):
    def cell(noise, host):
        point = selection.dataset.sel(z=5, noise=noise).sel(log_mstar=host, method="nearest")
        return "< " * int(point.boundary_flag != INSIDE) + f"{selection.boundary(host, noise=noise):.2f}"

    return [
        {"noise": float(noise)} | {f"log M★ = {host}": cell(noise, host) for host in HOSTS}
        for noise in selection.noise
    ]


def false_positive_rows(store):
    """The controls' detection rate under our rule, and under the paper's."""
    rows = []
    for name, changes in (("default", {}), ("width_delta_chi2 = 0", {"selection.width_delta_chi2": 0})):
        job = stored_job(store, with_overrides(store.job_settings, changes))
        rates = job.reduce(store)["selection"].false_positive.sel(z=5)
        for noise in rates.noise.values:
            by_host = {f"log M★ = {host}": f"{rates.sel(noise=noise, log_mstar=host):.2%}" for host in HOSTS}
            rows.append({"rule": name, "noise": float(noise), **by_host})
    return rows


def main():
    args = arguments(__doc__)
    maps = farm.SelectionFunction(campaign(args, "ziparo"))
    for suffix in ("png", "pdf"):
        save_figure(maps_figure(maps.dataset), args.out / f"selection.{suffix}")
    write_table(args.out / "ziparo_boundaries.md", boundary_rows(maps))
    points = campaign(args, "ziparo", "ziparo_points", POINTS)
    write_table(args.out / "ziparo_points.md", point_rows(farm.SelectionFunction(points)))
    write_table(args.out / "ziparo_false_positives.md", false_positive_rows(Store.open(points)))


if __name__ == "__main__":
    main()
