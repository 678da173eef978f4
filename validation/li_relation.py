"""Li et al. (2025): Table 1, the counts of §5.2, Figs. 2–6 and the appendix's active fraction."""

import numpy as np

import farm
from farm.figures import save_figure, styled_figure
from farm.published import PUBLISHED
from farm.relation.figures.fit import MBH_LABEL, MSTAR_LABEL, draw_sample, fit_plots
from farm.relation.figures.prediction import draw_distribution, draw_mocks, draw_permitted
from validation.harness import arguments, write_table

PRECISE = {"sampler.effective_samples": 20_000}
#: The ranges of p_ac and N_obs, then slope, intercept, scatter, p_ac and the offset from Pacucci et al.
TABLE_1 = [
    ([0.01, 0.15], [15, 65], "1.07 +0.57 -0.57", "-3.75 +5.08 -5.35", "0.91 +0.55 -0.40", "0.08", "-1.20"),
    ([0.10, 0.15], [15, 65], "1.19 +0.50 -0.59", "-5.38 +5.13 -4.56", "1.04 +0.53 -0.39", "0.12", "-1.68"),
    ([0.01, 0.15], [40, 65], "0.97 +0.62 -0.51", "-2.51 +4.68 -5.68", "0.80 +0.52 -0.37", "0.09", "-0.92"),
    ([0.10, 0.15], [40, 65], "1.19 +0.53 -0.60", "-4.87 +5.18 -4.79", "0.93 +0.49 -0.35", "0.12", "-1.16"),
]
COUNTS = {("kh13", "jdeep"): 40, ("g20", "jdeep"): 10, ("kh13", "quasars"): 56, ("g20", "quasars"): 568}
#: The middle of 7.8 < log M★ < 10.6, where the mean offset between two lines is taken.
MIDDLE = 9.2


def table_1():
    names = "slope", "intercept", "scatter", "p_ac", "offset from P23"
    for p_ac, n_obs, *printed in TABLE_1:
        overrides = PRECISE | {"counts.p_ac": p_ac, "counts.n_obs": n_obs}
        fit = farm.fit_relation("jdeep", preset="li", overrides=overrides)
        offset = fit.relation.log_mbh(MIDDLE) - PUBLISHED["p23"].log_mbh(MIDDLE)
        ours = [*(fit[name] for name in names[:3]), f"{fit['p_ac'][1]:.2f}", f"{offset:.2f}"]
        ranges = {"p_ac range": "{:.0%}–{:.0%}".format(*p_ac), "N range": "{}–{}".format(*n_obs)}
        yield ranges | {"from": "paper"} | dict(zip(names, printed, strict=True))
        yield ranges | {"from": "ours"} | dict(zip(names, ours, strict=True)) | {"N": fit["n_obs"]}


def variations():
    for change in (
        {"split_errors": True},
        {"mstar_error": 0.45},
        {"mbh_error": None, "mbh_error_floor": 0},
        {"upper_limits": "censor"},
    ):
        fit = farm.fit_relation("jdeep", preset="li", overrides=PRECISE | change)
        yield {"change": str(change)} | {name: fit[name] for name in ("slope", "intercept", "scatter")}


def counts():
    for (relation, survey), printed in COUNTS.items():
        row = {"relation": relation, "survey": survey, "paper": printed}
        for name in ("navarro-carrera", "weibel"):
            row[name] = farm.predict(relation, survey, overrides={"population.mass_function": name}).n_obs
        yield row


def active_fraction():
    constant = farm.predict("kh13")
    shown = (constant.log_mstar >= 7) & (constant.log_mstar <= 11.5)
    for gamma, printed in ((1, 0.05), (5, 0.25)):
        shift = (
            farm.predict("kh13", overrides={"active_gamma": gamma}).observed_log_mbh
            - constant.observed_log_mbh
        )
        yield {"gamma": gamma, "paper": printed, "ours": round(float(np.median(shift[shown])), 2)}


def figure_2(figure, sample):
    panels = figure.subplots(2, 2, sharex=True, sharey=True)
    titles = iter(("(a) intrinsic", "(b) selection", "(c) errors", "(d) selection and errors"))
    for row, errors in zip(panels, (False, True), strict=True):
        for axes, selection in zip(row, (False, True), strict=True):
            draw_distribution(axes, farm.predict("kh13", selection=selection, errors=errors))
            axes.set(title=next(titles), xlim=(7, 11.5), ylim=(3.5, 10))
            axes.label_outer()
    draw_sample(panels[1, 1], sample, "JDEEP")
    panels[1, 1].legend(loc="lower right")


def figure_3(figure, sample):
    panels = figure.subplots(1, 3, sharey=True)
    for axes, survey in zip(panels, ("jdeep", "shellqs", "quasars"), strict=True):
        for name, colour in (("kh13", "#D55E00"), ("g20", "C0")):
            seen = farm.predict(name, survey)
            axes.plot(seen.log_mstar, seen.observed_log_mbh, color=colour, label=f"{name}, observed")
            axes.plot(seen.log_mstar, seen.relation.log_mbh(seen.log_mstar), "--", color=colour, label=name)
        axes.set(title=survey, xlabel=MSTAR_LABEL, xlim=(7, 12), ylim=(5, 11))
    draw_sample(panels[0], sample, "JDEEP")
    panels[0].set_ylabel(MBH_LABEL)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)


def figure_4(figure, sample):
    for axes, name in zip(figure.subplots(1, 2), ("kh13", "g20"), strict=True):
        draw_permitted(axes, farm.predict(name))


def figure_6(figure, sample):
    pacucci = {"cuts.log_lbol": None, "cuts.fwhm_kms": None, "cuts.log_mbh": 6.2}
    mocks = {
        "Mock-L": ((1.07, -3.75, 0.91), {}),
        "Mock-P": ("p23", pacucci | {"population.mass_function": "song"}),
    }
    for panels, (title, (relation, overrides)) in zip(figure.subplots(2, 2), mocks.items(), strict=True):
        for selection, colour in ((False, "C1"), (True, "C0")):
            draw_mocks(panels, farm.predict(relation, selection=selection, overrides=overrides), colour)
        draw_sample(panels[1], sample, "JDEEP")
        panels[0].set(title=f"{title}: all (orange) and selected (blue)", ylim=(1, 10), xlim=(-3, 1.5))
        panels[1].set(ylim=(1, 10), xlim=(5, 11.5))


def main():
    out = arguments(__doc__).out
    for table in (table_1, variations, counts, active_fraction):
        write_table(out / f"li_{table.__name__}.md", list(table()))
    fit = farm.fit_relation("jdeep", preset="li", overrides=PRECISE)
    for plot in fit_plots(fit):
        save_figure(plot.figure, out / f"li_figure_5_{plot.name}.png")
    for draw, height_inches in ((figure_2, 5.6), (figure_3, 3.2), (figure_4, 3.0), (figure_6, 6.0)):
        with styled_figure(7.1, height_inches) as figure:
            draw(figure, fit.likelihood.sample)
        save_figure(figure, out / f"li_{draw.__name__}.png")


if __name__ == "__main__":
    main()
