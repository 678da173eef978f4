"""The search's model and tests, slow and obvious: exact pixel integrals, and lmfit from several starts.

It takes the channels, weights and bounds from a searched spectrum, and none of its fits.
"""

import math

import lmfit
import numpy as np
from scipy.special import ndtr

C, HALPHA, FWHM = 299_792.458, 6564.61, 2.354_820_045
LINES = {
    "ha": {HALPHA: 1},
    "nii": {6585.27: 1, 6549.86: 1 / 2.96},
    "sii_a": {6718.29: 1},
    "sii_b": {6732.67: 1},
    "hei": {6679.99: 1},
    "oi": {6302.05: 1, 6365.54: 1 / 3.1},
    "oiii": {5008.24: 1, 4960.30: 1 / 2.98},
}
#: Fluxes and velocities are fitted in thousands, so that every parameter is of order 1.
K = 1e3


class Reference:
    def __init__(self, searched):
        channels, real = searched.channels, searched.channels.fitted >= 0
        self.velocity, self.flux, self.weight = (
            a[real] for a in (searched.velocity_kms, searched.flux, searched.weight)
        )
        self.edges = channels.edges_kms[:, np.searchsorted(channels.needed, channels.fitted[real])]
        self.red = self.velocity > -40_000
        self.resolution, self.oiii_power = channels.resolution, channels.oiii_power
        self.penalty = 3 * math.log(searched.used.sum())

    def sigma(self, fwhm, power=1):
        """A narrow line's σ, through a filled slit."""
        return math.hypot(C / self.resolution.least / power, fwhm) / FWHM

    def line(self, rest, centre, sigma):
        stretch = rest / HALPHA
        lower, upper = ndtr((self.edges - C * (stretch - 1) - stretch * centre) / (stretch * sigma))
        return (upper - lower) / (self.edges[1] - self.edges[0])

    def model(self, p):
        total = np.zeros(len(self.flux))
        for window, prefix in ((self.red, ""), (~self.red, "o_")):
            if f"{prefix}level" in p:
                x = np.linspace(-1, 1, window.sum())
                total[window] = (
                    p[f"{prefix}level"] + p[f"{prefix}slope"] * x + p.get(f"{prefix}bend", 0) * x**2
                )
        for name in LINES.keys() & p.keys():
            prefix = "o_" * (name == "oiii")
            blur = self.resolution.sigma_kms / (self.oiii_power if prefix else 1)
            for rest, strength in LINES[name].items():
                profile = self.line(rest, K * p[f"{prefix}centre"], K * p[f"{prefix}sigma"])
                for wind in ("w1", "w2"):
                    if f"{wind}_sigma" in p and name not in ("hei", "oi"):
                        share = p.get(f"{wind}_share", 0)
                        share = share if name == "ha" else share / 2 + p.get(f"{wind}_{prefix}more", 0)
                        shape = K * p[f"{wind}_centre"], math.hypot(K * p[f"{wind}_sigma"], blur)
                        profile = profile + share * self.line(rest, *shape)
                total += K * p[name] * strength * profile
        if "broad" in p:
            sigma = math.hypot(K * p["broad_sigma"], self.resolution.sigma_kms)
            total += K * p["broad"] * self.line(HALPHA, K * p["broad_centre"], sigma)
        return total

    def residual(self, values, weight):
        used = np.where(self.red, "level" in values, "o_level" in values)
        return (self.flux - self.model(values)) * weight * used

    def fit(self, bounds, *starts, weight=None):
        """The least χ² from these starts, and its values."""
        weight, results = self.weight if weight is None else weight, []
        for start in starts:
            parameters = lmfit.Parameters()
            for name, (low, high) in bounds.items():
                margin = 1e-3 * min(high - low, 1)
                parameters.add(
                    name, np.clip(start.get(name, 0.01), low + margin, high - margin), min=low, max=high
                )
            with np.errstate(all="ignore"):
                found = lmfit.minimize(
                    lambda p: self.residual(p.valuesdict(), weight),
                    parameters,
                    method="least_squares",
                    ftol=1e-4,
                    x_scale="jac",
                    max_nfev=1500,
                )
            results.append((found.chisqr, found.params.valuesdict()))
        return min(results, key=lambda result: result[0])

    def fit_likely(self, bounds, *starts, weight=None):
        """`fit`, where narrow Hα pays 9 in χ² to be wider than is likely."""
        chi2, values = self.fit(bounds, *starts, weight=weight)
        if values["sigma"] <= self.likely:
            return chi2, values
        held = self.fit(bounds | {"sigma": (bounds["sigma"][0], self.likely)}, values, weight=weight)
        return min((chi2 + 9, values), held, key=lambda result: result[0])

    def detected(self, truth):
        """The default rule's verdict. `truth` has starting values, which the search is not given."""
        free, wind = (-np.inf, np.inf), {"centre": (-1, 1), "sigma": (0.15 / FWHM, 2.5 / FWHM)}
        least = C / self.resolution.most / FWHM / K
        level = max(np.median(self.flux[self.red]), 0.01)
        narrow = {"level": free, "slope": free, "bend": (-0.03 * level, 0.03 * level), "centre": (-0.5, 0.5)}
        narrow |= {"sigma": (least, self.sigma(700) / K)} | dict.fromkeys(("ha", "nii"), (0, np.inf))
        self.likely, oiii, shown = self.sigma(250) / K, {}, False

        if not self.red.all():
            oiii = {"o_level": free, "o_slope": free, "oiii": (0, np.inf), "o_centre": (-0.5, 0.5)}
            oiii["o_sigma"] = (least / self.oiii_power, self.sigma(700, self.oiii_power) / K)
            chi2, values = self.fit(oiii, truth)
            snr = np.linalg.norm(self.model(values | {"o_level": 0, "o_slope": 0}) * self.weight)
            windy = oiii | {f"w1_{name}": limits for name, limits in wind.items()} | {"w1_o_more": (0, 5)}
            starts = (values | {"w1_sigma": sigma, "w1_o_more": 0.2} for sigma in (0.25, 0.6))
            with_wind, wind_values = self.fit(windy, *starts)
            shown = snr > 4 and chi2 - with_wind > 14
            if snr > 12 and not shown:
                sharper = (self.resolution.sigma_kms / K) ** 2 * (self.oiii_power**-2 - 1)
                self.likely = math.sqrt(
                    max((values["o_sigma"] * (1 + 1.3 / snr)) ** 2 - sharper, 1.01 * least**2)
                )
            truth, oiii, oiii_chi2 = truth | (wind_values if shown else values), oiii if snr > 4 else {}, chi2
            if shown:
                narrow |= windy | {"w1_share": (0, 5), "w1_more": (0, 5)}

        # Minor lines stay only if they are plain.
        minor = dict.fromkeys(("sii_a", "sii_b", "hei", "oi"), (0, np.inf))
        _, values = self.fit(narrow | minor, truth)
        without = self.model(values | dict.fromkeys(minor, 0))
        for name in minor:
            alone = self.model(values | dict.fromkeys(minor, 0) | {name: values[name]}) - without
            narrow |= {name: minor[name]} if np.linalg.norm(alone * self.weight) > 2.5 else {}

        null_chi2, null = self.fit_likely(narrow, truth, values | {"sigma": 0.3})
        lowest = math.sqrt(self.sigma(700) ** 2 - self.resolution.sigma_kms**2) / K
        wider = narrow | {"broad": (0, np.inf), "broad_centre": (-3, 3), "broad_sigma": (lowest, 10)}
        chi2, broad = self.fit_likely(
            wider, truth, *(null | {"broad": 1, "broad_sigma": s} for s in (0.5, 2))
        )
        count = self.red.sum() + (~self.red).sum() * shown
        misfit = max(1, chi2 / count - 2 * math.sqrt(2 / count))
        at_limit = (
            abs(broad["broad_centre"]) > min(1 + broad["broad_sigma"] / 2, 2.99)
            or broad["broad_sigma"] > 9.99
        )
        height = max(broad["broad"], 1e-9) / (math.sqrt(2 * math.pi) * broad["broad_sigma"])
        bumps = (0.015 * max(broad["level"], 0) / height) ** 2
        gain = (null_chi2 - chi2) / misfit
        if gain / (1 + gain * bumps) - self.penalty <= 10 or FWHM * broad["broad_sigma"] < 1 or at_limit:
            return False

        favour = self.residual(null, self.weight) ** 2 - self.residual(broad, self.weight) ** 2
        worst, masked = np.argmax(np.convolve(favour * self.red, np.ones(3), "valid")), self.weight.copy()
        masked[worst : worst + 3] = 0
        gain = (
            self.fit_likely(narrow, null, weight=masked)[0] - self.fit_likely(wider, broad, weight=masked)[0]
        )
        if gain / (misfit + gain * bumps) <= self.penalty:
            return False

        rival = (
            narrow
            | oiii
            | {"w2_share": (0, 0.5), "w2_more": (0, 0.5)}
            | ({"w2_o_more": (0, 5)} if oiii else {})
        )
        rival["w2_centre"] = wind["centre"] if shown else (broad["centre"] - 0.5, broad["centre"] + 0.5)
        rival["w2_sigma"] = wind["sigma"] if shown else (wind["sigma"][0], 1.3 / FWHM)
        start = truth | broad | {"w2_share": 0.3, "w2_centre": broad["broad_centre"], "w2_sigma": 0.5}
        margin = self.fit_likely(rival, start)[0] - chi2 - (oiii_chi2 if oiii and not shown else 0)
        return bool(margin / misfit > (14 if shown else 4))


def starting_values(galaxy):
    """A `Galaxy`'s own values, as the reference names them."""
    sigma, (flux, centre, fwhm) = math.hypot(galaxy.sigma, 90) / K, galaxy.broad
    narrow = {
        "ha": galaxy.flux / K,
        "nii": galaxy.nii * galaxy.flux / K,
        "oiii": galaxy.oiii * galaxy.flux / K,
    }
    shapes = {"centre": galaxy.shift / K, "o_centre": galaxy.shift / K, "sigma": sigma, "o_sigma": sigma}
    broad = {"broad": flux / K, "broad_centre": (centre + galaxy.shift) / K, "broad_sigma": fwhm / FWHM / K}
    return narrow | shapes | broad | {"level": galaxy.continuum, "w1_share": galaxy.outflow[0]}
