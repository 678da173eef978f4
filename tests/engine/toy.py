"""A job with every feature of the protocol and no science. Environment variables make it slow or faulty."""

import os
import signal
import time
import tomllib
from pathlib import Path

import numpy as np
import tomli_w
from pydantic import Field

import farm
from farm.store import Store


class Cut(farm.Settings):
    above: float = Field(0.5, description="Threshold of the reduction")


class ToySettings(farm.JobSettings):
    x: farm.AxisValues = Field([3.0, 1.0, 2.0])  # defaults are sorted like any other value
    labels: dict[str, float] = Field({"a b": 0.0, "é$(x)": 10.0})
    draws: int = Field(10, ge=1)
    scale: float = Field(1.0, gt=0)
    table: farm.InputPath | None = None
    cell_seconds: float = 0.02
    cut: Cut = Cut()


class Toy(farm.Job[ToySettings]):
    Settings = ToySettings
    axis_settings = ("x", "labels", "draws", "cell_seconds")
    reduction_settings = ("cut",)

    def cubes(self):
        settings = self.settings
        x = farm.Axis("x", settings.x, "m", "a place")
        label = farm.Axis("label", list(settings.labels), details=list(settings.labels.values()))
        value = farm.Variable("value", "1", "a uniform number")
        pair = farm.Variable("pair", "m", "two numbers", "float64", (farm.Axis("side", [0.25, 0.75]),))
        odd = farm.Variable("odd", "1", "whether the seed is odd", "bool")
        draw = farm.Axis("draw", range(settings.draws))
        return [
            farm.Cube((x, label, draw), (value, pair, odd), settings.cell_seconds),
            farm.Cube((x,), (value,), settings.cell_seconds, "controls"),
        ]

    def prepare(self):
        return {"offset": np.array(float(self.settings.table.read_text()) if self.settings.table else 0.0)}

    def compute(self, cells):
        value = np.array([cells.rng(cell).random() for cell in range(len(cells))]) * self.settings.scale
        if cells.cube:
            return {"value": value}
        if not Path(os.environ.get("TOY_HURRY", "/never")).exists():
            time.sleep(float(os.environ.get("TOY_SLEEP", 0)) * len(cells))
        x, draw = cells.coords["x"], cells.coords["draw"]
        faulty = {"all": x > 0, "plane": x == 1, "draw": draw == 3, "one": (x == 2) & (draw == 3)}
        if np.any(faulty.get(os.environ.get("TOY_FAIL"), False)):
            raise ArithmeticError("no good\nsecond line")
        if np.any(faulty.get(os.environ.get("TOY_CRASH"), False)):
            os.kill(os.getpid(), signal.SIGKILL)
        if np.any(faulty.get(os.environ.get("TOY_HANG"), False)):
            time.sleep(3600)
        if np.any(faulty.get(os.environ.get("TOY_KILL_JOB"), False)):  # as a site that polices memory does
            os.killpg(0, signal.SIGKILL)
        if log := os.environ.get("TOY_LOG"):
            with open(log, "a") as file:  # noqa: PTH123
                file.write(f"{os.getpid()} {os.environ.get('OPENBLAS_NUM_THREADS')}\n" * len(cells))
        shift = np.array([self.settings.labels[label] for label in cells.coords["label"]])
        pair = np.stack([x + self.prepared["offset"], value + shift], axis=1)
        return {"value": value, "pair": pair, "odd": cells.seeds % 2}

    def reduce(self, results):
        import xarray as xr  # here, so that workers start quickly

        counts = np.zeros((3, len(self.settings.x)), int)
        for tile in results.tiles("value"):
            status = tile.values["status"]
            kinds = (
                tile.values["value"] > self.settings.cut.above,
                status == farm.FAILED,
                status == farm.PENDING,
            )
            counts[:, tile.where[0]] += np.sum(kinds, axis=(2, 3))
        names = ("above", "failed", "pending")
        data = {
            name: ("x", row, {"units": "1", "long_name": name})
            for name, row in zip(names, counts, strict=True)
        }
        return {"counts": xr.Dataset(data, {"x": self.settings.x})}


def toy(**settings):
    return {"kind": "tests.engine.toy:Toy", "seed": 1, **settings}


def run_toy(out, **settings):
    return farm.run(toy(**settings), out, workers=0, quiet=True)


def write_toml(path, contents):
    path.write_text(tomli_w.dumps(contents), encoding="utf-8")
    assert tomllib.loads(path.read_text(encoding="utf-8")) == contents
    return path


def assert_same_store(first, second):
    """Every cube and reduction has the same bits, as xarray reads them."""
    import xarray as xr

    one, other = Store.open(first).manifest, Store.open(second).manifest
    assert one.reductions == other.reductions
    for group in [layout.name or None for layout in one.layouts] + one.reductions:
        left, right = (xr.open_zarr(path, group=group, chunks=None).load() for path in (first, second))
        xr.testing.assert_identical(left, right)
        assert all(left[name].values.tobytes() == right[name].values.tobytes() for name in numeric(left))


def numeric(dataset):
    return [name for name, variable in dataset.variables.items() if variable.dtype.kind in "fiub"]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_until(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result


def done_cells(store):
    try:
        return Store.open(store).tallies()[""].done
    except farm.InputError:
        return 0
