"""`farm fit-relation` and `farm predict`."""

import json
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from farm.cli.output import Columns, Json, Overrides, changes, show_result
from farm.errors import InputError
from farm.text import plain

app = typer.Typer()

LimitLbol = Annotated[float | None, typer.Option(metavar="LOG_L", help="Least log L_bol, erg/s.")]
LimitFwhm = Annotated[float | None, typer.Option(metavar="KMS", help="Least FWHM of the broad line.")]
LimitMbh = Annotated[float | None, typer.Option(metavar="LOG_M", help="Least true log M_BH.")]
Seed = Annotated[int | None, typer.Option(help="Seed of the random numbers; 1 by default.")]

_FIT_FILES = ("summary.json", "chain.nc", "*.png", "*.pdf")
_PREDICTION_FILES = ("summary.json", "prediction.nc", "mock.csv", "*.png", "*.pdf")


@app.command("fit-relation")
def fit_relation(
    catalogue: Annotated[str, typer.Argument(help="A table, or the bundled jades or jdeep.")],
    method: Annotated[
        str | None, typer.Option(help="forward (the default), truncated or uncorrected.")
    ] = None,
    preset: Annotated[str | None, typer.Option(help="A paper's whole set-up: ziparo or li.")] = None,
    selection: Annotated[
        str | None, typer.Option(metavar="STORE", help="A broad-line store, or a file exported from one.")
    ] = None,
    limit_lbol: LimitLbol = None,
    limit_fwhm: LimitFwhm = None,
    limit_mbh: LimitMbh = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the chain and figures here.")
    ] = None,
    seed: Seed = None,
    columns: Columns = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Fit the M_BH-M* relation to a catalogue, allowing for how it was selected."""
    from farm.relation import fit as fitting
    from farm.relation.catalogue import BUNDLED

    # A bundled input is no path, even if the last run's --out has its name.
    paths = [None if catalogue in BUNDLED else catalogue, None if selection == "ziparo" else selection]
    _check_folder(out, _FIT_FILES, paths)
    with warnings.catch_warnings(action="ignore", category=fitting.ConvergenceWarning):  # it has a flag too
        fit = fitting.fit_relation(
            catalogue,
            method=method,
            preset=preset,
            selection=selection,
            limit_lbol=limit_lbol,
            limit_fwhm=limit_fwhm,
            limit_mbh=limit_mbh,
            columns=columns,
            seed=seed,
            overrides=changes(overrides),
        )
    if out:
        from farm.relation.figures.fit import fit_plots

        _write(out, fit.summary(), fit_plots(fit))
        fit.save_chain(out / "chain.nc")
    show_result(fit, as_json)


@app.command("predict")
def predict(
    relation: Annotated[
        str | None, typer.Option(metavar="NAME", help="kh13, g20, rv15, p23, ... or SLOPE,INTERCEPT,SCATTER.")
    ] = None,
    survey: Annotated[str, typer.Option(metavar="NAME", help="jdeep, shellqs or quasars.")] = "jdeep",
    slope: Annotated[float | None, typer.Option(help="In place of the relation's.")] = None,
    intercept: Annotated[float | None, typer.Option(help="log M_BH at log M* = 0.")] = None,
    scatter: Annotated[float | None, typer.Option(help="Vertical intrinsic scatter, dex.")] = None,
    limit_lbol: LimitLbol = None,
    limit_fwhm: LimitFwhm = None,
    limit_mbh: LimitMbh = None,
    area: Annotated[float | None, typer.Option(metavar="ARCMIN2", help="The survey's area.")] = None,
    p_ac: Annotated[float | None, typer.Option(help="Active fraction; 0.1 by default.")] = None,
    active_gamma: Annotated[
        float | None, typer.Option(help="Let it go as (log M_BH - 4) to this power.")
    ] = None,
    selection: Annotated[bool, typer.Option(help="Apply the survey's limits.")] = True,
    errors: Annotated[bool, typer.Option(help="Add measurement errors.")] = True,
    mock: Annotated[int | None, typer.Option(metavar="N", help="Write N mock AGN into the folder.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write arrays and figures here.")] = None,
    seed: Seed = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Predict what a survey would see of an intrinsic M_BH-M* relation."""
    from farm.relation import predict as predicting

    if mock is not None and out is None:
        raise InputError("--mock needs --out FOLDER to write the catalogue into")
    _check_folder(out, _PREDICTION_FILES, [])
    numbers = _given({"slope": slope, "intercept": intercept, "scatter": scatter})
    named = {"cuts.log_lbol": limit_lbol, "cuts.fwhm_kms": limit_fwhm, "cuts.log_mbh": limit_mbh}
    named |= {"counts.area_arcmin2": area, "p_ac": p_ac, "active_gamma": active_gamma, "seed": seed}
    prediction = predicting.predict(
        _relation_words(relation, numbers),
        survey,
        selection=selection,
        errors=errors,
        overrides=changes(overrides) | _given(named),
    )
    if out:
        from farm.inputs.tables.writer import write_table
        from farm.relation.figures.prediction import prediction_plots

        catalogue = None if mock is None else prediction.mock(mock)
        _write(out, prediction.summary(), prediction_plots(prediction))
        prediction.to_xarray().to_netcdf(out / "prediction.nc", engine="h5netcdf")
        if catalogue:
            write_table(out / "mock.csv", catalogue)
    show_result(prediction, as_json)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _relation_words(relation: str | None, numbers: dict[str, float]) -> Any:
    if relation is None:
        if not numbers:
            raise InputError("name a relation with --relation, or give --slope, --intercept and --scatter")
        return numbers
    if "," not in relation:
        return {"name": relation} | numbers
    try:
        typed = zip(("slope", "intercept", "scatter"), map(float, relation.split(",")), strict=True)
        return dict(typed) | numbers
    except ValueError:
        raise InputError(f"--relation {relation}: give a name, or SLOPE,INTERCEPT,SCATTER") from None


def _check_folder(folder: Path | None, written: Iterable[str], inputs: Iterable[str | None]) -> None:
    """Refuse, before the work, a folder that cannot be made or in which an input would be overwritten."""
    if folder is None:
        return
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write into {folder}: {nearest} is a file, or is read-only")
    for source in (Path(name) for name in inputs if name and Path(name).exists()):
        at_risk = (path for pattern in written for path in folder.glob(pattern))
        if folder.resolve().is_relative_to(source.resolve()) or any(map(source.samefile, at_risk)):
            raise InputError(f"writing into {folder} would change the input {source}; choose another folder")


def _write(folder: Path, summary: dict[str, Any], plots: Iterable[Any]) -> None:
    from farm.figures import save_figure

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "summary.json").write_text(json.dumps(plain(summary), indent=2) + "\n", encoding="utf-8")
    for plot in plots:
        for suffix in ("png", "pdf"):
            save_figure(plot.figure, folder / f"{plot.name}.{suffix}")
