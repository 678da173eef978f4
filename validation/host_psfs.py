"""The PSF star's brightness (Berger et al. §4.1, Fig. 6) and, given FARM_REFERENCE_DATA, the built-in PSF
against WebbPSF's: its profile, and the correction of J2236+0032 with each.
"""

import os
from pathlib import Path

import numpy as np

import farm
from farm.figures import save_figure
from farm.imaging.filters import PIXEL_ARCSEC
from farm.imaging.mocks.optics import built_in_psf
from farm.imaging.mocks.settings import HostBiasSettings
from farm.imaging.report import star_figure
from farm.imaging.scene import UNCONVERGED, has_flag
from farm.inputs.images.psf import read_psf
from farm.settings import validate
from farm.store import Store
from validation.harness import arguments, campaign, write_table

RADII_ARCSEC = (0.08, 0.16, 0.3, 1.0)


def profile(psf):
    """The FWHM in mas, and the light within each radius."""
    from photutils.aperture import CircularAperture

    fwhm_mas = 1000 * psf.resampled(0.002, 301).fwhm_arcsec
    circles = (CircularAperture(psf.centre, radius / psf.pixel_scale_arcsec) for radius in RADII_ARCSEC)
    return fwhm_mas, np.array([circle.do_photometry(psf.image)[0][0] for circle in circles])


def webbpsf_file(reference_data, band):
    return reference_data / f"psf/webbpsf090_{band}_os4_centre.fits"


def profiles(reference_data, band):
    """WebbPSF's and ours, on the mocks' grid."""
    sample = PIXEL_ARCSEC / 2
    theirs = read_psf(webbpsf_file(reference_data, band), PIXEL_ARCSEC).resampled(sample)
    return {"WebbPSF 0.9": profile(theirs), "built in": profile(built_in_psf(band, sample))}


def star_test(args):
    store = Store.open(campaign(args, "psf_star"))
    cube = store.dataset()
    save_figure(
        star_figure(validate(HostBiasSettings, store.settings), cube), args.out / "berger_figure6.png"
    )
    errors = (cube["mag_observed"] - cube["mag_truth"]).quantile([0.16, 0.5, 0.84], "galaxy").values.T
    flagged = np.count_nonzero(has_flag(cube["flags"].values, UNCONVERGED), axis=1)
    return [
        {"star": star, "observed − true": error, "unconverged": count}
        for star, error, count in zip(cube["star_mag"].values[:, 0], errors, flagged, strict=True)
    ]


def with_webbpsf(args, reference_data):
    changes = {"galaxies": 300, "psf.sky": str(webbpsf_file(reference_data, "F356W"))}
    store = campaign(args, "quickstart_hosts", "host_webbpsf", changes)
    results = [farm.correct(store, method=method).as_dict() for method in ("default", "paper")]
    return [{key: result[key] for key in ("target", "method", "corrected", "category")} for result in results]


def profile_rows(reference_data):
    return [
        {"filter": band, "PSF": name, "FWHM, mas": fwhm}
        | {f"within {radius:g}″": round(share, 3) for radius, share in zip(RADII_ARCSEC, shares, strict=True)}
        for band in ("F150W", "F356W")
        for name, (fwhm, shares) in profiles(reference_data, band).items()
    ]


def main():
    args = arguments(__doc__)
    write_table(args.out / "host_psf_star.md", star_test(args))
    if not (folder := os.environ.get("FARM_REFERENCE_DATA")):
        print("FARM_REFERENCE_DATA is not set, so the comparison with WebbPSF is skipped")
        return
    write_table(args.out / "host_psf_profiles.md", profile_rows(Path(folder)))
    write_table(args.out / "host_webbpsf.md", with_webbpsf(args, Path(folder)))


if __name__ == "__main__":
    main()
