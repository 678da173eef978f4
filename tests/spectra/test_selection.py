import numpy as np
import pytest
import xarray as xr
from scipy import stats

from farm.figures import save_figure
from farm.job import DONE, FAILED, PENDING, Tile
from farm.kinds import stored_job
from farm.spectra.figures import false_positive_figure, maps_figure
from farm.spectra.selection import ABOVE_GRID, BELOW_GRID, INSIDE, binomial, trace_boundary
from farm.spectra.settings import Selection
from farm.store import Store


def detections(cube):
    wide = (cube.sigma_single_kms > 2 * cube.sigma_dyn_kms) & (cube.width_delta_chi2 > 11.8)
    return (cube.delta_bic > 10) | wide


class Interrupted:
    """A store whose lightest hosts never ran and whose first ten realizations failed, in split tiles."""

    def __init__(self, store):
        self.store = store

    def dataset(self):
        return self.store.dataset()

    def tiles(self, *variables, cube=""):
        whole = self.store.dataset(cube).load()
        status = np.full(whole.status.shape, DONE)
        status[..., :10], status[:, :, 0] = FAILED, PENDING
        for part in (slice(0, 70), slice(70, None)):
            values = {name: whole[name].values[..., part] for name in variables}
            yield Tile((slice(None),) * (status.ndim - 1) + (part,), {**values, "status": status[..., part]})


def test_the_reduction_is_the_rule_applied_to_the_cube(spectra_store):
    cube, controls, selection = (
        xr.open_zarr(spectra_store, group=g) for g in (None, "controls", "selection")
    )
    np.testing.assert_allclose(selection.p_detect, detections(cube).mean("realization"))
    np.testing.assert_allclose(selection.false_positive, detections(controls).mean("realization"))
    assert (selection.n_done == 200).all() and (selection.n_control_done == 1000).all()
    assert (selection.boundary.sel(z=6) > selection.boundary.sel(z=4)).all()


def test_not_run_failed_and_not_detected_stay_apart(spectra_store, tmp_path):
    store = Store.open(spectra_store)
    job = stored_job(store)
    selection = job.reduce(Interrupted(store))["selection"]
    light, rest = selection.isel(log_mstar=0), selection.isel(log_mstar=[1, 2])
    assert light.p_detect.isnull().all() and light.boundary.isnull().all() and (light.n_pending == 200).all()
    assert (rest.n_failed == 10).all() and (rest.n_done == 190).all()
    expected = detections(store.dataset().isel(log_mstar=[1, 2], realization=slice(10, None)))
    np.testing.assert_allclose(rest.p_detect, expected.mean("realization"))
    assert len(job.summarize({"selection": selection})) == 4
    for part in (selection, selection.isel(z=[0], noise=[0], log_mstar=[0], log_mbh=[0])):
        for draw in (maps_figure, false_positive_figure):
            save_figure(draw(part), tmp_path / "partial.svg")


@pytest.mark.parametrize("hits", [0, 1, 37, 100])
def test_the_interval_is_wilsons(hits):
    expected = stats.binomtest(hits, 100).proportion_ci(0.682689492, "wilson")
    _, low, high = binomial("p", np.array(hits), np.array(100)).values()
    assert (low, high) == pytest.approx(expected, abs=1e-8)


def test_the_boundary_of_a_noisy_map_is_smooth_true_and_flagged_where_it_leaves():
    log_mstar, log_mbh = np.linspace(8, 12, 50), np.linspace(6, 8, 26)
    truth = 5.5 + 0.2 * (log_mstar - 8) ** 2
    chance = stats.norm.cdf((log_mbh - truth[:, None]) / 0.4 + stats.norm.ppf(0.1))
    detected = np.random.default_rng(0).binomial(100, chance)
    boundary, flag = trace_boundary(log_mstar, log_mbh, detected / 100, Selection())
    inside = (truth > 6.1) & (truth < 7.9)
    assert (flag[inside] == INSIDE).all() and np.abs(boundary - truth)[inside].max() < 0.08
    assert np.diff(boundary[inside], 2).std() < 0.03
    assert (flag[truth < 5.9] == BELOW_GRID).all() and (boundary[truth < 5.9] == 6).all()
    assert (flag[truth > 8.1] == ABOVE_GRID).all() and (boundary[truth > 8.1] == 8).all()


def test_the_report_has_its_figures(spectra_store, tmp_path):
    store = Store.open(spectra_store)
    plots = {plot.name: plot.figure for plot in stored_job(store).report(store)}
    assert list(plots) == ["detectability", "false_positives", "example_fit"]
    assert len(plots["detectability"].axes) == 2 * 2 + 1
    assert plots["example_fit"].axes[0].texts[0].get_text().startswith("broad line detected")
    save_figure(plots["example_fit"], tmp_path / "example.png")
