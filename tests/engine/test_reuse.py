"""A job whose cells reuse an early cube's, whose labels may change, and which prepares at every run."""

import numpy as np
import xarray as xr

import farm

worked_out = []


class ReusingSettings(farm.JobSettings):
    labels: dict[str, float]
    note: float = 0.0


class Reusing(farm.Job[ReusingSettings]):
    Settings = ReusingSettings
    axis_settings = ("labels", "note")
    prepares_afresh = True

    def cubes(self):
        labels = self.settings.labels
        label = farm.Axis("label", list(labels), details=list(labels.values()), renewable=True)
        value = (farm.Variable("value", "1", "the label's number"),)
        return [
            farm.Cube((label, farm.Axis("draw", range(3))), value, 1e-3, together=1),
            farm.Cube((label,), value, 1e-3, "setup", early=True),
        ]

    def prepare(self):
        return {"notes": np.append(self.earlier.get("notes", []), self.settings.note)}

    def compute(self, cells):
        if cells.cube or self.results is None:
            worked_out.append(cells.coords["label"].tolist())
            return {"value": np.array([self.settings.labels[label] for label in cells.coords["label"]])}
        tile = self.results.tile_at((0,), "value", cube="setup")
        return {"value": tile.values["value"][cells.indices["label"]]}


def job(labels, note=0.0):
    return {"kind": "tests.engine.test_reuse:Reusing", "seed": 1, "labels": labels, "note": note}


def test_a_changed_label_alone_is_computed_again_and_the_early_cube_comes_first(tmp_path):
    farm.run(job({"a": 1.0, "b": 2.0}), tmp_path / "s", workers=0, quiet=True)
    worked_out.clear()
    assert farm.run(job({"a": 1.0, "b": 5.0}), tmp_path / "s", workers=0, quiet=True).computed == 4
    assert worked_out == [["b"]]
    assert xr.open_zarr(tmp_path / "s").value.values.tolist() == [[1] * 3, [5] * 3]


def test_what_is_prepared_afresh_is_kept_though_no_cell_changes(tmp_path):
    for note in (1.0, 2.0):
        outcome = farm.run(job({"a": 1.0}, note), tmp_path / "s", workers=0, quiet=True)
    assert outcome.computed == 0 and farm.verify(outcome.store).ok
    assert farm.Store.open(outcome.store).prepared()["notes"].tolist() == [1, 2]


def test_a_plan_times_cells_that_belong_together_as_one_batch(tmp_path):
    worked_out.clear()
    farm.plan(job({"a": 1.0, "b": 2.0}), tmp_path / "s")
    assert ["a"] * 3 in worked_out and ["b"] * 3 in worked_out
