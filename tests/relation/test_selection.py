from dataclasses import replace

import numpy as np
import pytest

import farm
from farm.relation.likelihood import RelationLikelihood
from farm.relation.options import set_up
from farm.relation.selection import from_campaign, ziparo_boundaries
from farm.relation.truncated import assign_boundaries
from tests.relation.brute_force import made_up_campaign, made_up_omega
from validation.harness import JOBS
from validation.ziparo_relation import greatest_shift

KNOWN_HOSTS = {"population.mass_function": "navarro-carrera"}
PRECISE = KNOWN_HOSTS | {"sampler.effective_samples": 8000, "virial": False}


def catalogue(**columns):
    masses = {"log_mbh": [7.0, 7.4, 7.9, 8.1, 7.2, 7.7], "log_mstar": [8.2, 8.9, 9.6, 10.1, 9.0, 8.4]}
    return {"name": list("ABCDEF"), "z": [5.0] * 6} | masses | columns


def test_omega_is_the_detection_rate_less_false_positives_and_zero_below():
    dataset = made_up_campaign(false_rate=0.1, trials=10**5)
    selection = from_campaign(dataset)
    z, noise, log_mstar, log_mbh = np.meshgrid(
        *(dataset[dim] for dim in dataset.p_detect.dims), indexing="ij"
    )
    truth = made_up_omega(log_mstar, log_mbh, z, noise)
    np.testing.assert_allclose(selection.omega, truth, atol=0.012)
    assert (selection.omega[truth < 1e-6] == 0).all()


def test_lowering_the_grids_floor_moves_no_posterior():
    rows = catalogue()
    fits = [
        farm.fit_relation(rows, selection=made_up_campaign(floor=floor), overrides=PRECISE)
        for floor in (5, 4)
    ]
    assert greatest_shift(*fits) < 0.1

    # The test has teeth: with the false positives left in, the floor does matter.
    theta, leaky = [0.8, 4.0, 0.6], []
    for fit, floor in zip(fits, (5, 4), strict=True):
        (survey,) = fit.likelihood.surveys
        selection = replace(survey.selection, omega=made_up_campaign(floor=floor).p_detect.values)
        leaky.append(
            RelationLikelihood([replace(survey, selection=selection)], fit.likelihood.settings, 0)(theta)
        )
    assert fits[0].likelihood(theta) == pytest.approx(fits[1].likelihood(theta), abs=0.02)
    assert abs(leaky[0] - leaky[1]) > 3


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"z": [5, 5, 6.5, 5, 3, 5]}, r"C \(row 3\), E \(row 5\).*undefined outside z = 4 to 6"),
        ({"noise": [1e-20] * 5 + [1e-19]}, r"F \(row 6\).*undefined outside noise"),
        ({"noise": [1e-20] * 5 + [-1e-20]}, r"F \(row 6\).*above 0"),
        ({"log_mbh": [7, 3.5, 8, 8, 7, 7]}, r"B \(row 2\).*is zero"),
        ({"log_mstar": [4, 9, 9, 9, 9, 9]}, r"A \(row 1\).*outside the parent population"),
    ],
)
def test_objects_where_the_selection_is_zero_or_undefined_are_named(columns, message):
    with pytest.raises(farm.InputError, match=message):
        farm.fit_relation(catalogue(**columns), selection=made_up_campaign(), overrides=KNOWN_HOSTS)


@pytest.mark.parametrize("masses", [slice(6.5, None), slice(None, 7.5)])
def test_a_grid_that_stops_short_is_refused_by_forward_but_gives_boundaries(masses):
    short = made_up_campaign().sel(log_mbh=masses)
    with pytest.raises(farm.InputError, match="has not reached 0 and 1"):
        farm.relation_likelihood(catalogue(), selection=short)
    assert np.isfinite(farm.relation_likelihood(catalogue(), selection=short, method="truncated")([1, 7, 1]))


def test_a_model_used_at_another_redshift_or_depth_says_so():
    def notes(rows, **options):
        return "\n".join(set_up(rows, overrides=KNOWN_HOSTS, **options).notes())

    local, deep = catalogue(z=[0.02] * 6), catalogue(noise=[3e-21] * 6)
    assert "z = 4 to 8, and is held at the nearer end for 6 rows; a local" in notes(local, limit_mbh=5)
    assert "held" not in notes(catalogue(), limit_mbh=5)
    assert "one depth, 1e-20" in notes(deep, selection=made_up_campaign().isel(noise=[0]))


def test_the_choice_between_boundaries_is_ziparos():
    selection = ziparo_boundaries()
    rows = {"log_mstar": [9.0] * 600, "log_mbh": np.repeat([5.9, 6.2, 8.0], 200)}
    sample = farm.relation_likelihood(rows, preset="ziparo").sample
    deep, shallow = selection.boundaries(sample.log_mstar[:1], sample.z[:1])[0]
    chosen = assign_boundaries(sample, selection, np.random.default_rng(0))
    assert deep < 6.2 < shallow
    assert (chosen[:400] == deep).all()
    assert set(chosen[400:]) == {deep, shallow}
    assert np.mean(chosen[400:] == deep) == pytest.approx(0.5, abs=0.1)
    known = replace(sample, noise=np.full(600, 2.4e-20))
    np.testing.assert_allclose(assign_boundaries(known, selection, np.random.default_rng(0)), shallow)


def test_the_bundled_boundaries_are_what_the_job_gives(tmp_path):
    store = farm.run(JOBS / "ziparo.toml", out=tmp_path / "ziparo.zarr", workers=0).store
    function, bundled = farm.SelectionFunction(store), ziparo_boundaries()
    np.testing.assert_allclose(bundled.log_mstar, function.log_mstar, atol=1e-4)
    np.testing.assert_allclose(bundled.noise, function.noise)
    np.testing.assert_allclose(bundled.boundary, function.dataset.boundary, atol=0.01)

    function.export(tmp_path / "exported.ecsv")
    fit = farm.fit_relation("jades", preset="ziparo", selection=store)
    inputs = fit.provenance.inputs
    assert 'the selection function is that of preset = "ziparo"' in str(fit)
    assert [(each.role, each.source) for each in inputs] == [
        ("catalogue", "jades"),
        ("selection", str(store)),
    ]
    sources = None, store, tmp_path / "exported.ecsv"
    values = [
        farm.relation_likelihood("jades", preset="ziparo", selection=one)([1.2, 6.7, 1]) for one in sources
    ]
    np.testing.assert_allclose(values, values[0], atol=0.05)


def test_the_figure_has_its_observed_relation_when_the_heaviest_hosts_hide_every_agn():
    from farm.relation.figures.fit import relation_plot

    campaign = made_up_campaign()
    campaign["n_detected"] = campaign.n_detected.where(campaign.log_mstar < 12, 0)
    fit = farm.fit_relation(catalogue(), selection=campaign, overrides={"sampler.effective_samples": 100})
    lines = {line.get_label(): line for line in relation_plot(fit).figure.axes[0].lines}
    assert np.isfinite(lines["fit as it would be observed"].get_ydata()).all()
