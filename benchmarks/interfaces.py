"""Every verb and its Python twin, on a small input and a ten times larger one: `[VERB ...]` picks some.

All times are on the clock, in seconds, with two workers where there are any, and with the libraries'
thread counts left as a user has them.
- first use: the command on the small input, with no compiled kernels yet
- command: the whole command, and the peak memory of its largest process
- twin: the first call in a new interpreter, imports included, and then a second call
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import tomli_w
from astropy.io import fits
from astropy.table import Table

from benchmarks.harness import FARM, run_command
from tests.imaging.observations import airy_camera, observe

TWIN = """
import json, sys, time
times = []
for n in range(2):
    start = time.perf_counter()
    import farm
    exec(sys.argv[1])
    times.append(time.perf_counter() - start)
print(json.dumps(times))
"""
POINTS = "import numpy as np; u = np.random.default_rng(0).random((2, {points})); "

# Name: the command, its twin, and whether it compiles kernels. {n} tells runs of the same case apart.
CASES = {
    "--help": ("--help", None, False),
    "init": ("init host-bias", "farm.init('host-bias')", False),
    "plan": ("plan lines.toml", "farm.plan('lines.toml')", False),
    "run broad-line": ("run lines.toml --out lines{n}", "farm.run('lines.toml', f'lines{n}')", True),
    "run host-bias": ("run hosts.toml --out hosts{n}", "farm.run('hosts.toml', f'hosts{n}')", True),
    "run recovery": (
        "run recovery.toml --out recovery{n}",
        "farm.run('recovery.toml', f'recovery{n}')",
        True,
    ),
    "status": ("status lines_", "farm.status('lines_')", False),
    "resume (nothing left)": ("resume lines_", "farm.resume('lines_')", False),
    "cancel": ("cancel lines_", "farm.cancel('lines_')", False),
    "verify": ("verify lines_", "farm.verify('lines_')", False),
    "reduce broad-line": ("reduce lines_", "farm.reduce('lines_')", False),
    "reduce host-bias": ("reduce hosts_", "farm.reduce('hosts_')", False),
    "replay": ("replay hosts_ galaxy=3", "farm.replay('hosts_', {'galaxy': 3}, figure='replay.png')", False),
    "report broad-line": ("report lines_", "farm.report('lines_')", False),
    "report host-bias": ("report hosts_", "farm.report('hosts_')", False),
    "report recovery": ("report recovery_", "farm.report('recovery_')", False),
    "open and slice": (None, "import xarray; xarray.open_zarr('lines_').delta_bic[0, 0, 7].values", False),
    "SelectionFunction": (
        None,
        POINTS + "farm.SelectionFunction('lines_')(8 + 3 * u[0], 6 + 3 * u[1])",
        False,
    ),
    "correct": ("correct hosts_ --mag 24.3 --err 0.1", "farm.correct('hosts_', mag=24.3, err=0.1)", False),
    "fit-spectrum": ("fit-spectrum spectrum.csv --z 4.3", "farm.fit_spectrum('spectrum.csv', 4.3)", False),
    "fit-host": (
        "fit-host image.fits --psf psf.fits --size {size}",
        "farm.fit_host('image.fits', 'psf.fits', size={size})",
        True,
    ),
    "fit-sed": ("fit-sed photometry.csv", "farm.fit_sed('photometry.csv')", True),
    "fit-relation": (
        "fit-relation catalogue.csv --limit-mbh 6.5",
        "farm.fit_relation('catalogue.csv', limit_mbh=6.5)",
        True,
    ),
    "predict": (
        "predict --relation rv15 --survey jdeep --mock {points} --out predicted{n}",
        "farm.predict('rv15', 'jdeep').mock({points})",
        False,
    ),
}


def write_inputs(scale):
    """Into the working folder. Returns what the cases' other {fields} stand for."""
    rng = np.random.default_rng(scale)
    axes = {
        "log_mstar": {"start": 8, "stop": 11.5, "num": 25},
        "log_mbh": {"start": 5.5, "stop": 9.5, "num": 40},
    }
    target = {
        "name": "Q",
        "filter": "F356W",
        "z": 6.1,
        "exposure_s": 2500,
        "quasar_mag": 21.3,
        "host_mag": 24.4,
    }
    jobs = {
        "lines": {
            "kind": "broad-line",
            "realizations": 100 * scale,
            "grid": {"z": 4.3, "noise": 1e-20, **axes},
        },
        "hosts": {"kind": "host-bias", "galaxies": 12 * scale, "targets": [{**target, "host_mag_err": 0.2}]},
        "recovery": {
            "kind": "recovery",
            "surveys": 2 * scale,
            "relations": ["kh13"],
            "cuts": {"log_lbol": 44},
        },
    }
    jobs["hosts"]["min_galaxies"] = 10
    for name, job in jobs.items():
        Path(f"{name}.toml").write_text(tomli_w.dumps({"seed": 7, **job}))

    velocity = np.linspace(-12_000, 12_000, 300 * scale)
    line = 6 * np.exp(-0.5 * (velocity / 120) ** 2) + np.exp(-0.5 * (velocity / 1100) ** 2)
    spectrum = {"wave [um]": 0.656461 * 5.3 * (1 + velocity / 299_792), "flux [uJy]": rng.normal(line, 0.2)}
    Table({**spectrum, "error": np.full(len(line), 0.2)}).write("spectrum.csv")

    camera, side = airy_camera(), round(130 * scale**0.5)
    light = camera.draw((130, 130), (64.2, 64.9), 21.5, 23.7, axis_ratio=0.7)
    image, error = observe(np.pad(light, (side - 130) // 2), rng)
    header = fits.Header({"BUNIT": "nJy", "PIXSCALE": 0.031})
    planes = [fits.ImageHDU(image, header, "SCI"), fits.ImageHDU(error, header, "ERR")]
    fits.HDUList([fits.PrimaryHDU(), *planes]).writeto("image.fits")
    fits.writeto("psf.fits", camera.psf, fits.Header({"OVERSAMP": 4}))

    rows = [
        {"name": f"H{number}", "z": z, "filter": band, "host_mag": mag + colour, "host_mag_err": 0.15}
        for number, (z, mag) in enumerate(rng.uniform((5, 23), (7, 26), (20 * scale, 2)))
        for band, colour in (("F150W", 0.9), ("F277W", 0.4), ("F444W", 0))
    ]
    Table(rows).write("photometry.csv")

    log_mstar = 7.5 + rng.gamma(3, 0.4, 2000 * scale).clip(max=4)
    log_mbh = rng.normal(1.1 * log_mstar - 3.2, 0.6)
    seen = rng.normal(np.column_stack([log_mstar, log_mbh])[log_mbh > 6.5][: 100 * scale], 0.4)
    Table({"z": np.full(len(seen), 5.0), "log_mstar": seen[:, 0], "log_mbh": seen[:, 1]}).write(
        "catalogue.csv"
    )
    return {"{size}": f"{side * 0.031:.2f}", "{points}": str(10**4 * scale)}


def measure(command, twin, fields, first_use):
    env = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    row = [None] * 5
    for field, value in fields.items():
        command, twin = (text and text.replace(field, value) for text in (command, twin))
    if first_use:
        cold = {**env, "NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=".")}
        row[0] = run_command(*FARM, *command.replace("{n}", "cold").split(), env=cold).wall_seconds
    if command:
        usage = run_command(*FARM, *command.replace("{n}", "_").split(), env=env)
        row[1:3] = usage.wall_seconds, usage.peak_mb
    if twin:
        usage = run_command(sys.executable, "-c", TWIN, twin, env=env)
        row[2:] = row[2] or usage.peak_mb, *json.loads(usage.output)
    return row


def main(chosen):
    print("| Verb | Input | First use | Command | Peak MB | Twin, first | Twin, second |\n|" + "---|" * 7)
    with tempfile.TemporaryDirectory() as folder:
        fields = {}
        for scale in (1, 10):
            (Path(folder) / str(scale)).mkdir()
            os.chdir(Path(folder) / str(scale))
            fields[scale] = write_inputs(scale)
        for name, (command, twin, compiles) in CASES.items():
            for scale in (1,) if name in ("--help", "init") else (1, 10):
                os.chdir(Path(folder) / str(scale))
                if not chosen or name.split()[0] in chosen:
                    row = measure(command, twin, fields[scale], compiles and scale == 1)
                    cells = ["" if value is None else f"{value:.{0 if value > 50 else 2}f}" for value in row]
                    print(f"| {name} | {scale}× | {' | '.join(cells)} |", flush=True)
        os.chdir(Path(folder).parent)


if __name__ == "__main__":
    main(sys.argv[1:])
