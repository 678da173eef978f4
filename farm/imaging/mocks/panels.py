"""One mock and its fits, as in Berger et al.'s Fig. 5."""

import numpy as np
from matplotlib.colors import AsinhNorm
from matplotlib.figure import Figure

from farm.imaging.filters import PIXEL_ARCSEC
from farm.imaging.mocks.observatory import Draw
from farm.imaging.mocks.planting import Planted
from farm.imaging.observed.measure import Measurement
from farm.imaging.scene import SceneFit
from farm.text import interval

SHOWN_PIXELS = 81
RESIDUAL_SIGMAS = 5


def draw_planted(figure: Figure, label: str, planted: Planted, measured: Measurement) -> None:
    """A galaxy that was planted in a real image, and its fit."""
    image, fit, (x, y) = planted.observation.image, measured.fit, planted.observation.centre
    noise, reach = np.sqrt(np.nanmedian(planted.observation.variance)), min(SHOWN_PIXELS, *image.shape) / 2
    light = {"norm": AsinhNorm(3 * noise, vmin=-2 * noise, vmax=image.max()), "cmap": "magma"}
    scaled = {"vmin": -RESIDUAL_SIGMAS, "vmax": RESIDUAL_SIGMAS, "cmap": "RdBu_r"}
    panels = {
        "with the quasar": (image, light),
        "quasar subtracted": (image - fit.quasar_image, light),
        "fitted host": (fit.host_image, light),
        f"residual, ±{RESIDUAL_SIGMAS}σ": ((image - fit.model_image) / np.sqrt(fit.variance), scaled),
    }
    for axes, (title, (pixels, style)) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        axes.imshow(pixels, origin="lower", **style)
        axes.set(title=title, xlim=(x - reach, x + reach), ylim=(y - reach, y + reach), xticks=[], yticks=[])
    found = f"measured as {interval(fit['host_mag'])}" if measured.detected else "not detected"
    figure.suptitle(f"{label}: planted at {planted.inputs['mag_input']:.2f} mag, {found}", parse_math=False)


def draw_panels(figure: Figure, label: str, draw: Draw, truth: SceneFit, observed: SceneFit) -> None:
    """A row for the galaxy alone and a row for it under the quasar, on one brightness scale."""
    alone, both = draw.mock.alone, draw.mock.with_quasar
    margin = max((len(alone.image) - SHOWN_PIXELS) // 2, 0)
    shown = (slice(margin, len(alone.image) - margin),) * 2
    reach = (len(alone.image) / 2 - margin) * PIXEL_ARCSEC
    extent = (-reach, reach, -reach, reach)
    sky_rms = float(np.sqrt(alone.variance.min()))
    norm = AsinhNorm(3 * sky_rms, vmin=-2 * sky_rms, vmax=max(both.image.max(), 10 * sky_rms))
    rows = (
        (alone, truth, {"galaxy alone": alone.image, "": None, "fitted host": truth.host_image}),
        (
            both,
            observed,
            {
                "with the quasar": both.image,
                "quasar subtracted": both.image - observed.quasar_image,
                "fitted host": observed.host_image,
            },
        ),
    )
    panels = figure.subplots(2, 4, sharex=True, sharey=True)
    for axes, (scene, fit, images) in zip(panels, rows, strict=True):
        for panel, (title, image) in zip(axes, images.items(), strict=False):
            if image is None:
                panel.set_axis_off()
                continue
            light = panel.imshow(image[shown], norm=norm, cmap="magma", extent=extent, origin="lower")
            panel.set_title(title)
        fitted = interval(fit.percentiles["host_mag"].tolist())
        axes[2].text(0.05, 0.05, fitted, color="white", fontsize=8, transform=axes[2].transAxes)
        left = ((scene.image - fit.model_image) / np.sqrt(fit.variance))[shown]
        residual = axes[3].imshow(
            left, vmin=-RESIDUAL_SIGMAS, vmax=RESIDUAL_SIGMAS, cmap="RdBu_r", extent=extent, origin="lower"
        )
        axes[3].set_title(f"residual, χ²/N = {fit.chi2 / fit.pixels:.2f}")
        axes[0].set_ylabel("arcsec")
    for panel in panels[1]:
        panel.set_xlabel("arcsec")
    note = f"{label}\n\ninput magnitude\n{draw.inputs['mag_input']:.2f}"
    spare = panels[0, 1]
    spare.text(0.5, 0.5, note, ha="center", va="center", transform=spare.transAxes, parse_math=False)
    decades = 10.0 ** np.arange(np.ceil(np.log10(2 * sky_rms)), np.log10(float(norm.vmax or 1)))
    figure.colorbar(residual, ax=panels[1], label="residual, σ", pad=0.02, aspect=12)
    figure.colorbar(
        light, ax=panels[0], label="nJy a pixel", pad=0.02, aspect=12, ticks=[0, *decades], format="%g"
    )
