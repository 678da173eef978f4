"""The verbs that run campaigns and look after their stores."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import farm
from farm.cli.output import Json, Overrides, changes, show
from farm.errors import RunError
from farm.text import cell_text, table

if TYPE_CHECKING:
    from farm.campaign.state import Status

app = typer.Typer()

JobFile = Annotated[Path, typer.Argument(metavar="JOB.toml", help="What to compute.")]
StorePath = Annotated[Path, typer.Argument(metavar="STORE", help="The folder that `farm run` wrote.")]
Out = Annotated[Path | None, typer.Option(metavar="STORE", help="The store. [default: storage/JOB.zarr]")]
Workers = Annotated[int | None, typer.Option(help="Worker processes; 0 for none. [default: one a core]")]
SiteFile = Annotated[Path | None, typer.Option(metavar="SITE.toml", help="Where to run. [default: here]")]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Compute failed cells again.")]
CellTimeout = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="Fail slower cells. [default: 100 × their cost, at least 120]"),
]
Dashboard = Annotated[bool, typer.Option("--dashboard", help="Serve Dask's dashboard on loopback.")]


@app.command()
def init(
    kind: Annotated[str, typer.Argument(help="broad-line, host-bias, recovery or module:Class.")],
) -> None:
    """Print a commented job file."""
    print(farm.init(kind), end="")


@app.command()
def plan(
    job: JobFile,
    out: Out = None,
    workers: Workers = None,
    site: SiteFile = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Check a job, time a pilot and estimate the cost."""
    cost = _call(farm.plan, job, out, workers=workers, site=site, overrides=changes(overrides))
    lines = [
        f"cells       {cost.cells:,}"
        + (f" and {cost.other_cells:,} in other groups" * bool(cost.other_cells)),
        f"core-hours  {cost.core_hours:.3g} in {cost.blocks:,} blocks of {cost.block_seconds:.2g} s"
        + ", which is too long: raise the job's seconds_per_cell" * (cost.block_seconds > 300),
        f"wall time   {timedelta(seconds=round(cost.wall_seconds))} on {cost.workers:,} workers",
        f"disk        {cost.disk_bytes / 1e6:,.1f} MB in about {cost.files:,} files",
    ]
    show(asdict(cost), as_json, "\n".join(lines + ([f"\n{cost.batch_script}"] if cost.batch_script else [])))


@app.command()
def run(
    job: JobFile,
    out: Out = None,
    workers: Workers = None,
    site: SiteFile = None,
    overrides: Overrides = None,
    retry_failed: RetryFailed = False,
    cell_timeout: CellTimeout = None,
    dashboard: Dashboard = False,
    as_json: Json = False,
) -> None:
    """Run a campaign, or finish or grow it, and reduce it."""
    options = {"workers": workers, "site": site, "retry_failed": retry_failed, "cell_timeout": cell_timeout}
    outcome = _call(farm.run, job, out, overrides=changes(overrides), dashboard=dashboard, **options)
    _show_status(outcome, as_json, must_be_whole=True)


@app.command()
def submit(
    job: Annotated[Path, typer.Argument(metavar="JOB.toml|STORE", help="What to compute, or to finish.")],
    site: Annotated[Path, typer.Option(metavar="SITE.toml", help="The SLURM cluster.")],
    out: Out = None,
    workers: Workers = None,
    overrides: Overrides = None,
    retry_failed: RetryFailed = False,
    cell_timeout: CellTimeout = None,
    as_json: Json = False,
) -> None:
    """Run a campaign wholly as SLURM jobs, so that you can log out."""
    options = {"site": site, "workers": workers, "retry_failed": retry_failed, "cell_timeout": cell_timeout}
    _show_status(_call(farm.submit, job, out, overrides=changes(overrides), **options), as_json)


@app.command()
def status(store: StorePath, as_json: Json = False) -> None:
    """Show progress, queue state and failures."""
    _show_status(farm.status(store), as_json)


@app.command()
def resume(
    store: StorePath,
    workers: Workers = None,
    site: SiteFile = None,
    retry_failed: RetryFailed = False,
    cell_timeout: CellTimeout = None,
    dashboard: Dashboard = False,
    as_json: Json = False,
) -> None:
    """Compute what a store lacks, and reduce it."""
    options = {"workers": workers, "site": site, "retry_failed": retry_failed, "cell_timeout": cell_timeout}
    _show_status(_call(farm.resume, store, dashboard=dashboard, **options), as_json, must_be_whole=True)


@app.command()
def cancel(store: StorePath, as_json: Json = False) -> None:
    """Stop this campaign's driver and jobs."""
    _show_status(farm.cancel(store), as_json)


@app.command()
def verify(
    store: StorePath,
    repair: Annotated[bool, typer.Option("--repair", help="Mark damaged blocks pending.")] = False,
    as_json: Json = False,
) -> None:
    """Find damaged, deleted and stale files."""
    verdict = farm.verify(store, repair)
    lines = [f"{problem['file']}: {problem['fault']}" for problem in verdict.problems]
    remedy = "; `farm resume` restores them" if repair else "; use --repair, then resume"
    advice = "" if verdict.ok else remedy
    lines.append(f"{verdict.blocks_checked:,} blocks checked, {len(verdict.problems):,} bad files{advice}")
    show({"ok": verdict.ok, **asdict(verdict)}, as_json, "\n".join(lines))
    raise typer.Exit(0 if verdict.ok or repair else 1)


@app.command()
def reduce(
    store: StorePath,
    overrides: Overrides = None,
    partial: Annotated[bool, typer.Option("--partial", help="Accept an incomplete cube.")] = False,
    as_json: Json = False,
) -> None:
    """Apply other thresholds, without simulating again."""
    _show_status(_call(farm.reduce, store, changes(overrides), partial), as_json)


@app.command()
def replay(
    store: StorePath,
    cell: Annotated[list[str] | None, typer.Argument(metavar="AXIS=VALUE...", help="The cell.")] = None,
    cube: Annotated[str, typer.Option(help="A cube other than the root, such as controls.")] = "",
    figure: Annotated[Path, typer.Option(help="Where to draw the cell.")] = Path("replay.png"),
    as_json: Json = False,
) -> None:
    """Recompute one cell, compare it with the store and draw it."""
    outcome = _call(farm.replay, store, changes(cell), cube=cube, figure=figure)
    rows = [
        {"variable": name, "stored": _brief(outcome.stored[name]), "recomputed": _brief(value)}
        for name, value in outcome.recomputed.items()
    ]
    verdicts = {True: "identical to the store", False: "DIFFERENT from the store"}
    verdict = verdicts.get(outcome.identical, f"{outcome.status} in the store")
    if outcome.identical is False and outcome.other_versions:
        verdict += (
            f", which has cells from agn-farm {' and '.join(outcome.other_versions)}: this is version "
            f"{farm.__version__}, whose bits may differ under the same model"
        )
    drawn = f"; drawn in {outcome.figure}" if outcome.figure else ""
    show(asdict(outcome), as_json, f"{table(rows)}\n{verdict}{drawn}")
    raise typer.Exit(1 if outcome.identical is False else 0)


@app.command()
def report(
    store: StorePath,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="[default: beside the store]")] = None,
    as_json: Json = False,
) -> None:
    """Write one HTML page, and its figures as PNG and PDF."""
    written = _call(farm.report, store, out)
    show(asdict(written), as_json, f"{written.page}\nand {len(written.figures)} figure files beside it")


def _call(twin: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Keep whatever a job prints out of the result."""
    try:
        with redirect_stdout(sys.stderr):
            return twin(*arguments, **options)
    except KeyboardInterrupt:
        raise RunError("interrupted; finished blocks are kept, and `farm resume` carries on") from None


def _brief(value: Any) -> str:
    return cell_text(value) if value.size <= 3 else f"{value.size} values"


def _show_status(state: "Status", as_json: bool, must_be_whole: bool = False) -> None:
    from farm.engine.clusters.base import describe_queue
    from farm.engine.progress import describe_progress

    fields = asdict(state)
    lines = [f"{state.store}: {state.kind}, {state.state}"]
    for name, counts in {"cells": fields, **state.groups}.items():
        parts = ", ".join(f"{counts[key]:,} {key}" for key in ("done", "failed", "pending"))
        lines.append(f"{name}: {counts['total']:,} total, {parts}")
    if state.state == "running":
        progress = describe_progress(state.rate, state.seconds_left)
        lines.append(", ".join(filter(None, [f"{state.workers:,} workers", progress])))
    if state.nodes:
        lines.append("nodes: " + ", ".join(f"{node} ({count})" for node, count in state.nodes.items()))
    if state.running:
        oldest = (
            "{cube} {block} on {node} for {seconds:,} s".format(**each).strip() for each in state.running
        )
        lines.append(f"oldest blocks: {', '.join(oldest)}")
    if state.note:
        lines.append(f"note: {state.note}")
    if state.queue:
        lines.append(f"queue: {describe_queue(state.queue)}")
    lines += [f"{count:,} failed with {reason}" for reason, count in state.failures.items()]
    if state.message:
        lines.append(f"last driver: {state.message}")
    if len(state.sources) > 1:
        versions = f"{len(state.sources)} versions of the job's code ({', '.join(state.sources)})"
        lines.append(f"the cells come from {versions}; if they differ in their results, use a new store")
    if state.reductions:
        lines.append(f"reductions: {', '.join(state.reductions)}")
    if state.summary:
        lines.append(f"\n{table(state.summary)}")
    show(fields, as_json, "\n".join(lines))
    raise typer.Exit(1 if must_be_whole and not state.ok else 0)
