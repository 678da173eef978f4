"""Hosts of known magnitude planted on stars, by code that shares nothing with the fit."""

from dataclasses import dataclass

import numpy as np
from astropy.io import fits
from scipy import ndimage, signal

import farm
from tests.imaging.brute_force import sersic_pixels


@dataclass(frozen=True)
class StarSet:
    """Stars of one field, without their sky."""

    name: str
    pixel_scale: float
    stars: list

    @property
    def zeropoint(self):
        """Of MJy/sr."""
        return 8.9 - 2.5 * np.log10(1e6 * np.radians(self.pixel_scale / 3600) ** 2)

    def magnitude(self, flux):
        return self.zeropoint - 2.5 * np.log10(flux)

    def others(self, place, count=None):
        return (self.stars[place + 1 :] + self.stars[:place])[:count]

    def fit(self, image, psfs, **options):
        return farm.fit_host(image, psfs, pixel_scale=self.pixel_scale, zeropoint=self.zeropoint, **options)


def real_sets(data):
    def read(pattern):
        return [fits.getdata(path).astype(float) for path in sorted(data.glob(f"stars/{pattern}*"))]

    return [StarSet("COSMOS-Web F444W", 0.06, read("cosmosweb")), StarSet("F090W", 0.031, read("psfr"))]


def simulated_set(name, pixel_scale, wavefront_nm, blur_pixels, rng, count=6, first_screen=0):
    """Stars that differ in wavefront, colour (as a scale), blur, sub-pixel place and brightness."""
    from farm.imaging.mocks.optics import built_in_psf

    stars, side = [], 61 if pixel_scale < 0.05 else 45
    for screen in range(first_screen, first_screen + count):
        fine = built_in_psf(name, pixel_scale / 3, wavefront_nm, screen).image
        fine = ndimage.gaussian_filter(fine, 3 * blur_pixels * np.exp(rng.normal(0, 0.1)))
        axis = (np.arange(3 * side) - (3 * side - 1) / 2) * rng.normal(1, 0.008) + (len(fine) - 1) / 2
        grid = np.meshgrid(*(axis + rng.uniform(-1.5, 1.5) for _ in "yx"), indexing="ij")
        star = ndimage.map_coordinates(fine, grid).reshape(side, 3, side, 3).sum(axis=(1, 3))
        star *= 10 ** rng.uniform(2.3, 3.3)
        stars.append(rng.normal(star, np.sqrt(0.007**2 + star.clip(0) / 3000)))
    return StarSet(f"{name}, {pixel_scale}″, {wavefront_nm} nm", pixel_scale, stars)


def disc_on(star, pixel_scale, contrast_mag, rng, r_eff_arcsec=None, offset_pixels=(0, 0)):
    """An exponential disc at the star's place, seen through that very star, and its whole flux."""
    r_eff_arcsec = r_eff_arcsec or rng.uniform(0.15, 0.3)
    side = 2 * len(star) - 1
    x, y = side // 2 + np.array(offset_pixels)
    disc = sersic_pixels(
        (side, side), x, y, r_eff_arcsec / pixel_scale, rng.uniform(0.5, 1), rng.uniform(0, 180), 1
    )
    share = 10 ** (-0.4 * contrast_mag)
    return share * signal.fftconvolve(disc, star, "valid"), share * star.sum()


def uds_galaxies(data, count=24):
    """Bright and fairly isolated galaxies of the F444W mosaics, as (file, x, y) with pixels from 1."""
    found = []
    for part, stars in (("A", [(865, 332)]), ("B", [(109, 774), (645, 408), (848, 124)])):
        path = data / f"images/uds/{part}_f444w_sci.fits"
        smooth = ndimage.gaussian_filter(fits.getdata(path).astype(float), 2.5)
        peaks = (smooth == ndimage.maximum_filter(smooth, 61)) & (smooth > 0.25) & (smooth < 6)
        for y, x in zip(*np.nonzero(peaks[45:-45, 45:-45]), strict=True):
            if all(np.hypot(x + 45 - a, y + 45 - b) > 130 for a, b in stars):
                found.append((smooth[y + 45, x + 45], str(path), x + 46, y + 46))
    return [place[1:] for place in sorted(found, reverse=True)[:count]]


def galaxy_trials(stars, galaxies, psf_count, rng, contrasts=(1, 2)):
    """UDS galaxies under F444W stars. The truth is the same fit of the galaxy alone, in its own mosaic."""
    rows = []
    for number, (path, x, y) in enumerate(galaxies):
        psf = path.replace("B_f444w", "A_f444w").replace("_sci", "_psf")
        weight = path.replace("_sci", "_wht")
        alone = farm.fit_host(path, fits.getdata(psf)[0], weight=weight, xy=(x, y), size=4, quasar=False)
        if not 0.1 < alone.r_eff_arcsec[1] < 0.45:
            continue
        place = number % len(stars.stars)
        star, step = stars.stars[place], stars.pixel_scale / alone.pixel_scale_arcsec
        centre = np.array([alone.best.best["host_y"], alone.best.best["host_x"]]) + rng.uniform(-0.5, 0.5, 2)
        light = alone.stamp.image - alone.neighbour_image - alone.best.sky_level
        start = centre - step * (len(star) - 1) / 2
        shape = ndimage.affine_transform(light, [step] * 2, start, star.shape) * step**2
        shape /= 10 ** (0.4 * (alone.zeropoint - alone.host_mag[1]))
        for contrast in contrasts:
            flux = star.sum() * 10 ** (-0.4 * contrast)
            fit = stars.fit(star + flux * shape, stars.others(place, psf_count))
            rows.append(outcome(fit, stars.magnitude(flux)) | {"contrast": contrast, "alone": alone})
    return rows


def trials(stars, psf_count, rng, contrasts=(1, 2, 3, None), **options):
    """Each star in turn as the quasar, bare and with a disc at each contrast."""
    rows = []
    for place, star in enumerate(stars.stars):
        for contrast in contrasts:
            host, flux = (0, np.nan) if contrast is None else disc_on(star, stars.pixel_scale, contrast, rng)
            fit = stars.fit(star + host, stars.others(place, psf_count), **options)
            rows.append(outcome(fit, stars.magnitude(flux)) | {"set": stars.name, "contrast": contrast})
            rows[-1]["quasar error"] = fit.quasar_mag[1] - stars.magnitude(star.sum())
    return rows


def outcome(fit, truth):
    low, middle, high = fit.host_mag
    return {
        "detected": fit.host_detected,
        "error": middle - truth,
        "quoted": (high - low) / 2,
        "limit holds": not fit.host_detected and truth > fit.host_mag_limit,
        "flags": fit.flags,
        "fit": fit,
    }


def rms(values):
    return float(np.sqrt(np.mean(np.square(values)))) if len(values) else np.nan


def score(rows):
    """The figures that say whether errors, detections and limits hold."""
    hosts = [row for row in rows if row["contrast"]]
    found = [row for row in hosts if row["detected"]]
    limits = [row["limit holds"] for row in hosts if not row["detected"]]
    at_two = [row for row in hosts if row["contrast"] == 2]
    return {
        "hosts": len(hosts),
        "detected": len(found),
        "rms of error / quoted": round(rms([row["error"] / row["quoted"] for row in found]), 2),
        "detected at 2 mag": f"{sum(row['detected'] for row in at_two)} of {len(at_two)}",
        "rms there (mag)": round(rms([row["error"] for row in at_two if row["detected"]]), 3),
        "limits that hold": f"{sum(limits)} of {len(limits)}",
        "bare stars with a host": sum(row["detected"] for row in rows if not row["contrast"]),
        "unconverged": sum("unconverged" in row["flags"] for row in rows),
    }
