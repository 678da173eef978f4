"""Joint fits of a bright and a faint band: whether they cover the truth, and what the faint band gains.

Writes the last table of docs/agreement/real-images.md. The images come from the brute-force renderer.
"""

import numpy as np
from threadpoolctl import threadpool_limits

import farm
from tests.imaging.brute_force import airy_psf
from tests.imaging.observations import Camera, observe
from validation.harness import arguments, write_table

#: For each filter: its camera, its stamp's side, and the quasar's and the host's magnitudes.
BANDS = {
    "F356W": (Camera(airy_psf(121, 5, 2.2), 5, 0.06), 45, 22.0, 24.0),
    "F150W": (Camera(airy_psf(120, 4, 2.4), 4, 0.03), 61, 23.0, 27.0),
}


def mock_bands(rng, size_slope=0.0, mags=None):
    """One host in both bands, as `farm.fit_host` takes them, with the truth."""
    size, offset = rng.uniform(0.12, 0.3), rng.uniform(-0.04, 0.04, 2)
    form = {"axis_ratio": rng.uniform(0.4, 0.95), "angle_deg": rng.uniform(0, 180)}
    bands = []
    for place, (name, (camera, side, *usual)) in enumerate(BANDS.items()):
        xy, own_size = side // 2 + rng.uniform(-0.5, 0.5, 2), size * (int(name[1:4]) / 356) ** size_slope
        light = camera.draw(
            (side, side), xy, *(mags[place] if mags else usual), own_size, offset / camera.pixel_scale, **form
        )
        image, error = observe(light, rng)
        bands.append({"image": image, "error": error, "psf": camera.psf, "filter": name, **camera.options})
    return bands, {"r_eff_arcsec": size, **form}


def coverage(count, seed=0):
    rng, found = np.random.default_rng(seed), {name: [] for name in BANDS}
    for _ in range(count):
        bands, _ = mock_bands(rng)
        joint = farm.fit_host(bands)
        for band in bands:
            needed = len(found[band["filter"]]) < 40  # a few show the usual error
            alone = farm.fit_host(**band).host_mag if needed else [np.nan] * 3
            found[band["filter"]].append((joint.bands[band["filter"]].host_mag, alone))
    rows = []
    for name, results in found.items():
        (low, middle, high), (alone_low, _, alone_high) = np.transpose(results, (1, 2, 0))
        truth = BANDS[name][-1]
        rows.append(
            {
                "band": name,
                "scenes": count,
                "covered": np.mean((low < truth) & (truth < high)),
                "bias (mag)": round(np.median(middle) - truth, 3),
                "error, joint": round(np.median(high - low) / 2, 3),
                "error, alone": round(np.nanmedian(alone_high - alone_low) / 2, 3),
            }
        )
    return rows


if __name__ == "__main__":
    with threadpool_limits(1):
        write_table(arguments(__doc__).out / "joint_coverage.md", coverage(300))
