"""`farm fit-relation` and `farm predict`."""

import json
import os
from collections.abc import Iterable
from dataclasses import fields
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from farm.cli.output import Columns, Json, Missing, Overrides, changes, show_result
from farm.errors import InputError
from farm.text import plain

if TYPE_CHECKING:
    from farm.inference.result import Result
    from farm.relation.fit import RelationFit

app = typer.Typer()

LimitLbol = Annotated[float | None, typer.Option(metavar="LOG_L", help="Least log L_bol, erg/s.")]
LimitLuminosity = Annotated[
    float | None, typer.Option(metavar="LOG_L", help="Least log luminosity of broad H-alpha, erg/s.")
]
LimitFwhm = Annotated[float | None, typer.Option(metavar="KMS", help="Least FWHM of the broad line.")]
LimitMbh = Annotated[float | None, typer.Option(metavar="LOG_M", help="Least true log M_BH.")]
Area = Annotated[float | None, typer.Option(metavar="ARCMIN2", help="The survey's area.")]
Seed = Annotated[int | None, typer.Option(help="Seed of the random numbers; 1 by default.")]

_FIT_FILES = ("summary.json", "chain.nc", "index.html", "table.tex", "*_function.csv", "*.png", "*.pdf")
_PREDICTION_FILES = ("summary.json", "prediction.nc", "mock.csv", "*.png", "*.pdf")


@app.command("fit-relation")
def fit_relation(
    catalogues: Annotated[
        list[str],
        typer.Argument(help="Census stores, tables, the bundled jades or jdeep, or a TOML file of surveys."),
    ],
    method: Annotated[
        str | None, typer.Option(help="forward (the default), truncated or uncorrected.")
    ] = None,
    preset: Annotated[str | None, typer.Option(help="A paper's whole set-up: ziparo or li.")] = None,
    selection: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STORE", help="A broad-line store or a census; one for all tables, or one each."
        ),
    ] = None,
    limit_lbol: LimitLbol = None,
    limit_luminosity: LimitLuminosity = None,
    limit_fwhm: LimitFwhm = None,
    limit_mbh: LimitMbh = None,
    no_selection: Annotated[
        bool, typer.Option("--no-selection", help="Every black hole is in the sample.")
    ] = False,
    against: Annotated[
        str | None, typer.Option(metavar="NAME", help="The verdict's local relation; rv15 by default.")
    ] = None,
    evolution: Annotated[bool, typer.Option("--evolution", help="Fit a term in log(1 + z) too.")] = False,
    area: Area = None,
    targeted: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="The share of that area's galaxies that were searched."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the page, figures, tables and chain here.")
    ] = None,
    seed: Seed = None,
    columns: Columns = None,
    missing: Missing = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Fit the M_BH-M* relation, allowing for how it was selected, and say whether it is overmassive."""
    given = dict(locals())
    from farm.relation.catalogue import BUNDLED
    from farm.relation.fit import fit_surveys
    from farm.relation.options import FitOptions, set_up

    # A switch that is off leaves its setting to --set.
    given |= {
        "overrides": changes(overrides),
        "no_selection": no_selection or None,
        "evolution": evolution or None,
    }
    # A bundled input is no path, even if the last run's --out has its name.
    paths = [name for name in [*catalogues, *(selection or [])] if name not in (*BUNDLED, "ziparo")]
    _check_folder(out, _FIT_FILES, paths)
    surveys = set_up(catalogues, **{each.name: given[each.name] for each in fields(FitOptions)})
    _check_folder(out, _FIT_FILES, [each.source for each in surveys.inputs if each.checksum])  # a TOML file's
    fit = fit_surveys(surveys)
    if out:
        _write_fit(out, fit)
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
    limit_luminosity: LimitLuminosity = None,
    limit_fwhm: LimitFwhm = None,
    limit_mbh: LimitMbh = None,
    area: Area = None,
    p_ac: Annotated[float | None, typer.Option(help="Active fraction; 0.1 by default.")] = None,
    active_gamma: Annotated[
        float | None, typer.Option(help="Let it go as (log M_BH - 4) to this power.")
    ] = None,
    selection: Annotated[
        str | None,
        typer.Option(metavar="STORE", help="A selection function, in place of the survey's limits."),
    ] = None,
    no_selection: Annotated[
        bool, typer.Option("--no-selection", help="Leave the survey's limits out.")
    ] = False,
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
    if selection and no_selection:
        raise InputError("give --selection or --no-selection, not both")
    _check_folder(out, _PREDICTION_FILES, [] if selection in (None, "ziparo") else [selection])
    numbers = _given({"slope": slope, "intercept": intercept, "scatter": scatter})
    named = {"cuts.log_lbol": limit_lbol, "cuts.fwhm_kms": limit_fwhm, "cuts.log_mbh": limit_mbh}
    named["cuts.log_luminosity"] = limit_luminosity
    named |= {"counts.area_arcmin2": area, "p_ac": p_ac, "active_gamma": active_gamma, "seed": seed}
    prediction = predicting.predict(
        _relation_words(relation, numbers),
        survey,
        selection=selection or not no_selection,
        errors=errors,
        overrides=changes(overrides) | _given(named),
    )
    if out:
        from farm.figures import save_figure
        from farm.inputs.tables.writer import write_table
        from farm.relation.figures.prediction import prediction_plots

        catalogue = None if mock is None else prediction.mock(mock)
        _write_summary(out, prediction)
        for plot, ending in product(prediction_plots(prediction), ("png", "pdf")):
            save_figure(plot.figure, out / f"{plot.name}.{ending}")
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


def _write_summary(folder: Path, result: "Result") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps(plain(result.summary()), indent=2)
    (folder / "summary.json").write_text(text + "\n", encoding="utf-8")


def _write_fit(folder: Path, fit: "RelationFit") -> None:
    from farm.inputs.tables.writer import write_table
    from farm.report.fit_page import write_fit_page

    write_fit_page(fit, folder)
    _write_summary(folder, fit)
    fit.save_chain(folder / "chain.nc")
    (folder / "table.tex").write_text(fit.latex(), encoding="utf-8")
    for name in ("mass_function", "luminosity_function"):
        if function := getattr(fit, name):
            write_table(folder / f"{name}.csv", function.columns())
