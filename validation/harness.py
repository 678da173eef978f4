"""What the validation scripts share. Run one with `python -m validation.NAME OUT_DIR`."""

import argparse
from pathlib import Path

import farm
from farm.text import cell_text

JOBS = Path(__file__).parents[1] / "jobs"


def arguments(description):
    """The script's `out` folder, which is created, and where its campaigns run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("out", type=Path, help="folder for stores, tables and figures")
    parser.add_argument("--site", type=Path, help="site file; the default is this machine")
    parser.add_argument("--workers", type=int)
    parsed = parser.parse_args()
    parsed.out.mkdir(parents=True, exist_ok=True)
    return parsed


def campaign(args, job, name=None, overrides=None):
    """Run or resume `jobs/JOB.toml`, or a job given as a dict, and return its store's path."""
    source = JOBS / f"{job}.toml" if isinstance(job, str) else job
    out = args.out / f"{name or job}.zarr"
    return farm.run(source, out=out, site=args.site, workers=args.workers, overrides=overrides).store


def write_table(path, rows):
    """Save rows as a Markdown table, and print it."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([cell_text(row.get(name)) for name in names] for row in rows)]
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    path.write_text(text, encoding="utf-8")
    print(f"{path}\n{text}")
