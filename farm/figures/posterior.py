"""How every posterior is drawn."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from farm.figures.style import styled_figure
from farm.inference.posterior import QUANTILES, Posterior
from farm.text import typeset


def corner_figure(posterior: Posterior, labels: Mapping[str, str], digits: int = 2) -> Figure:
    """68% and 95% contours of those quantities in `labels` that were fitted."""
    import corner

    names = [name for name in labels if name in posterior and np.ptp(posterior[name]) > 0]
    with styled_figure(7.1, 7.1) as figure:
        figure.set_layout_engine(None)  # corner lays its panels out itself
        corner.corner(
            np.column_stack([posterior[name].ravel() for name in names]),
            fig=figure,
            labels=[labels[name] for name in names],
            quantiles=QUANTILES,
            levels=(0.68, 0.95),
            range=[0.999] * len(names),
            smooth=1.0,
            plot_datapoints=False,
            plot_density=False,
            fill_contours=True,
            color="C0",
            max_n_ticks=3,
            labelpad=0.15,
            quiet=True,
        )
        for name, axes in zip(names, figure.axes[:: len(names) + 1], strict=True):
            axes.set_title(typeset(posterior.percentiles[name], digits))
        figure.subplots_adjust(left=0.13, bottom=0.13, right=0.98, top=0.95)
    return figure
