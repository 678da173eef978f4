"""`fit-host` on real files, and on scenes whose truth is known.

Writes the tables of docs/agreement/real-images.md. All but the coverage table need FARM_REFERENCE_DATA.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy.io import fits
from threadpoolctl import threadpool_limits

import farm
from tests.imaging.brute_force import host_image, point_image, sersic_pixels
from tests.imaging.observations import airy_camera, njy, observe, webb_camera
from validation.harness import arguments, write_table

GALFIT_INDICES = (0.5, 1.0, 3.1, 4.0, 6.5)


def j0005(data, added_host=False, star_weights=True):
    """The HST quasar with its own star, bare or with a 21.5 mag, 0.19″ disc added."""
    folder = data / "images/J0005-0006_hst"
    image, star = (fits.getdata(folder / f"sci_{name}.fits").astype(float) for name in ("J0005-0006", "psf"))
    if added_host:
        # The star is 0.2 pixels from (32, 32), which the crop makes its middle.
        image += 10 ** (-0.4 * (21.5 - 25.946)) * host_image(
            image.shape, star[1:, 1:], 1, 64, 64, 0.19 / 0.06
        )
    psf_weight = folder / "ivm_psf.fits" if star_weights else None
    weight = folder / "ivm_J0005-0006.fits"
    return farm.fit_host(
        image, star, weight=weight, psf_weight=psf_weight, zeropoint=25.946, pixel_scale=0.06
    )


def ceers(data, quasar_mag=None, **options):
    """The CEERS galaxy in F356W, alone or with a quasar at its centre."""
    folder, zeropoint = data / "images/ceers_10735", 27.462
    image, error = (fits.getdata(folder / f"f356w{part}.fits").astype(float) for part in ("", "_err"))
    psf = fits.getdata(data / "psf/ceers_hybrid_F356W.fits").astype(float)
    if quasar_mag is not None:
        image += 10 ** (-0.4 * (quasar_mag - zeropoint)) * point_image(image.shape, psf, 1, 53.6, 50.2)
    options = {"zeropoint": zeropoint, "pixel_scale": 0.04, "quasar": quasar_mag is not None, **options}
    return farm.fit_host(image, psf, error=error, **options)


def real_files(data):
    runs = {
        "J0005-0006": j0005(data),
        "J0005-0006, without the star's weights": j0005(data, star_weights=False),
        "J0005-0006 + 21.5 mag host": j0005(data, added_host=True),
        "CEERS 10735": ceers(data),
        "CEERS 10735 + 22 mag quasar": ceers(data, 22),
    }
    return [
        {
            "image": name,
            "host": f"{fit.host_mag[1]:.3f}" if fit.host_detected else f"> {fit.host_mag_limit:.2f}",
            "quasar": fit.quasar_mag and round(fit.quasar_mag[1], 2),
            "error": round((fit.host_mag[2] - fit.host_mag[0]) / 2, 3) if fit.host_detected else None,
            "PSF error": fit.psf_error,
            "failed": fit.failed_tests,
            "noise factor": round(fit.noise_factor, 2),
            "flags": fit.flags,
        }
        for name, fit in runs.items()
    ]


def galfit(data):
    """GALFIT's noiseless images, with one bright pixel for a PSF; then exact pixels for the steepest."""
    images = [("GALFIT", n, data / f"images/galfit_sersic/gfsim_n{n}.fits.gz") for n in GALFIT_INDICES]
    exact = sersic_pixels((128, 128), 63.5, 63.5, 6.3, 0.82, 25.35, 6.5) * 10 ** (-0.4 * (21.72 - 26.2303))
    rows = []
    for name, index, image in [*images, ("exact integrals", 6.5, exact)]:
        error = np.sqrt(1e-5 + 1e-3 * (fits.getdata(image) if name == "GALFIT" else image))
        options = {"zeropoint": 26.2303, "pixel_scale": 0.06, "sersic_index": index, "min_ess": 400}
        fit = farm.fit_host(image, np.pad([[1.0]], 4), error=error, quasar=False, **options)
        rows.append(
            {
                "image": name,
                "n": index,
                "mag − 21.72": round(fit.host_mag[1] - 21.72, 4),
                "size error (%)": round(100 * (fit.r_eff_arcsec[1] / 0.06 / 6.3 - 1), 2),
                "axis ratio": round(fit.axis_ratio[1], 3),
                "angle": round(fit.position_angle[1], 2),
            }
        )
    return rows


def mismatched_fit(data, quasar_mag, rng, sky="corner", star="centre"):
    """A bare quasar made with one WebbPSF model and fitted with another."""
    camera, shape = webb_camera(data, f"F356W_os4_{sky}", 2), (101, 101)
    xy = 50 + rng.uniform(-0.5, 0.5, 2)
    light = camera.draw(shape, xy, quasar_mag)
    image, error = observe(light, rng)
    psf = data / f"psf/webbpsf090_F356W_os4_{star}.fits"
    return farm.fit_host(image, psf, error=error, zeropoint=31.4, pixel_scale=camera.pixel_scale, min_ess=400)


@dataclass(frozen=True)
class Case:
    """Scenes of a disc under a 22 mag quasar, each at its own sub-pixel position, angle and offset."""

    name: str
    shape: tuple[int, int] = (91, 91)
    host_mag: float = 23.5
    r_eff_arcsec: float = 0.17
    index: float = 1.0
    fwhm_arcsec: float = 0.12
    blur_pixels: float = 0.0
    nan_share: float = 0.0
    neighbour: bool = False


CASES = [
    Case("compact, odd", host_mag=23, r_eff_arcsec=0.07),
    Case("large, even", (128, 128), r_eff_arcsec=0.45),
    Case("undersampled PSF, non-square", (80, 101), host_mag=24, r_eff_arcsec=0.1, fwhm_arcsec=0.04),
    Case("5% NaN, neighbour at 0.9″", (101, 90), nan_share=0.05, neighbour=True),
    Case("n = 4", host_mag=23, r_eff_arcsec=0.25, index=4),
    Case("correlated noise", (121, 121), blur_pixels=0.6),
    Case("correlated noise, compact", (121, 121), host_mag=22.5, r_eff_arcsec=0.08, blur_pixels=0.6),
]


def known_scene_fit(case, camera, rng):
    xy = (np.array(case.shape[::-1]) - 1) / 2 + rng.uniform(-2, 2, 2)
    form = {"axis_ratio": rng.uniform(0.6, 0.9), "angle_deg": rng.uniform(0, 180), "index": case.index}
    light = camera.draw(case.shape, xy, 22, case.host_mag, case.r_eff_arcsec, rng.uniform(-1, 1, 2), **form)
    if case.neighbour:
        light += camera.draw(case.shape, xy + np.array([20, 21]), host_mag=25, r_eff_arcsec=0.08)
    image, error = observe(light, rng, case.blur_pixels)
    image[rng.random(case.shape) < case.nan_share] = np.nan
    # In nJy, in MJy/sr or in counts, above some sky.
    zeropoint = rng.choice([31.4, 28.016, 25.0])
    unit = njy(zeropoint)
    options = {**camera.options, "zeropoint": zeropoint, "sersic_index": case.index, "min_ess": 400}
    return farm.fit_host((image + 0.5) / unit, camera.psf, error=error / unit, **options)


def coverage(count=30, cases=CASES):
    rows = []
    for case in cases:
        camera, rng = airy_camera(case.fwhm_arcsec), np.random.default_rng(CASES.index(case))
        runs = [known_scene_fit(case, camera, rng) for _ in range(count)]
        (low, middle, high), sizes = (
            np.array([getattr(fit, key) for fit in runs]).T for key in ("host_mag", "r_eff_arcsec")
        )
        rows.append(
            {
                "scenes": case.name,
                "error (mag)": round(np.median(high - low) / 2, 4),
                "bias (mag)": round(np.mean(middle) - case.host_mag, 4),
                "scatter (mag)": round(np.std(middle), 4),
                "magnitude covered": np.mean((low < case.host_mag) & (case.host_mag < high)),
                "size covered": np.mean((sizes[0] < case.r_eff_arcsec) & (case.r_eff_arcsec < sizes[2])),
                "noise factor": round(np.mean([fit.noise_factor for fit in runs]), 2),
                "flagged": sum(bool(fit.flags) for fit in runs),
            }
        )
    return rows


def main():
    args = arguments(__doc__)
    with threadpool_limits(1):
        if folder := os.environ.get("FARM_REFERENCE_DATA"):
            for study in (real_files, galfit):
                write_table(args.out / f"real_images_{study.__name__}.md", study(Path(folder)))
        write_table(args.out / "real_images_coverage.md", coverage())


if __name__ == "__main__":
    main()
