"""The keywords that `fit_relation` and `relation_likelihood` share, and the surveys that they stand for."""

from __future__ import annotations

import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from farm.errors import InputError
from farm.inference.provenance import Input
from farm.inputs.tables.columns import ColumnChoices
from farm.inputs.tables.reader import MissingValues
from farm.relation.catalogue import Catalogue, is_bundled, open_table, read_catalogue
from farm.relation.census import read_census
from farm.relation.likelihood import RelationLikelihood
from farm.relation.line_selection import Selection
from farm.relation.selection import MassSelection
from farm.relation.settings import FitSettings
from farm.relation.sources import SelectionSource, choose_selection, open_store, require_virial
from farm.settings import resolve

#: The keywords that are settings by another name.
_SETTING_OF = {
    **{
        name: name
        for name in ("method", "preset", "no_selection", "against", "evolution", "targeted", "seed")
    },
    "limit_lbol": "cuts.log_lbol",
    "limit_luminosity": "cuts.log_luminosity",
    "limit_fwhm": "cuts.fwhm_kms",
    "limit_mbh": "cuts.log_mbh",
    "area": "area_arcmin2",
}
_LIMITS = ("limit_lbol", "limit_luminosity", "limit_fwhm", "limit_mbh")
#: What each survey of a TOML file may choose for itself: keywords, and settings.
_OWN_OPTIONS = ("selection", *_LIMITS, "no_selection", "columns", "missing", "area", "targeted")
_OWN_SETTINGS = ("virial", "mbh_error_floor", "mbh_error", "mstar_error", "z", "z_range", "area_arcmin2")


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """A user's choices beside the catalogue. `fit_relation` says what each means."""

    method: str | None = None
    preset: str | None = None
    selection: SelectionSource | list[SelectionSource] | None = None
    limit_lbol: float | None = None
    limit_luminosity: float | None = None
    limit_fwhm: float | None = None
    limit_mbh: float | None = None
    no_selection: bool | None = None
    against: str | None = None
    evolution: bool | None = None
    area: float | None = None
    targeted: float | None = None
    columns: ColumnChoices = None
    missing: MissingValues = None
    seed: int | None = None
    overrides: Mapping[str, Any] | None = None

    def settings(self) -> FitSettings:
        """The settings that they amount to. Another selection takes the place of a preset's cuts."""
        replaced = {"cuts.log_lbol": self.limit_luminosity is not None, "cuts.fwhm_kms": False}
        unset = {
            key: None
            for key, own in replaced.items()
            if own or self.selection is not None or self.no_selection
        }
        named = {key: getattr(self, name) for name, key in _SETTING_OF.items()}
        return resolve(FitSettings, named, {**unset, **(self.overrides or {})})


class SetUp(NamedTuple):
    """A likelihood, with each survey as it was read and the record of every input."""

    likelihood: RelationLikelihood
    catalogues: list[Catalogue]
    inputs: list[Input]

    def notes(self) -> list[str]:
        """What was skipped or assumed; with several surveys, under their names."""
        if len(self.catalogues) == 1:
            return self.catalogues[0].table.notes
        notes = [f"{each.survey.name}: {note}" for each in self.catalogues for note in each.table.notes]
        named = [each.table for each in self.catalogues if each.table.has("name")]
        seen = Counter(name for table in named for name in set(compress(table.names, table.kept)))
        if shared := sorted(name for name, count in seen.items() if count > 1):
            notes.append(
                f"{len(shared)} names are in several surveys, and count in each: {', '.join(shared[:5])}"
            )
        return notes


def relation_likelihood(catalogue: Any, **options: Any) -> RelationLikelihood:
    """The likelihood that `fit_relation` would sample with the same arguments, for your own sampler.

    Args:
        catalogue: As for `fit_relation`.
        options: Any of its keywords.
    """
    return set_up(catalogue, **options).likelihood


def set_up(catalogue: Any, **options: Any) -> SetUp:
    """Check a user's choices against each other and against each catalogue."""
    given = FitOptions(**options)
    if given.selection is False:  # as `predict` says it
        given = replace(given, selection=None, no_selection=True)
    settings, inputs = given.settings(), []
    sources = _as_list(catalogue)
    if any(isinstance(each, str | PathLike) and Path(each).suffix.lower() == ".toml" for each in sources):
        if len(sources) > 1:
            raise InputError("a TOML file lists all the surveys of a fit; give it alone")
        surveys = list(_listed_surveys(Path(sources[0]).expanduser(), given))
        inputs.append(Input.of("surveys", sources[0]))
    else:
        surveys = list(_paired_surveys(sources, given))
    catalogues = []
    for source, own, name in surveys:
        try:
            catalogues.append(_read(source, own, name, inputs))
        except InputError as error:
            if name is None or str(error).startswith(name):
                raise
            raise InputError(f"{name}: {error}") from None
    read = [each.survey for each in catalogues]
    return SetUp(RelationLikelihood(read, settings, settings.seed), catalogues, inputs)


def _as_list(catalogue: Any) -> list[Any]:
    """A list of rows is one catalogue, and any other list is several."""
    if not isinstance(catalogue, list | tuple) or not catalogue:
        return [catalogue]
    is_row = isinstance(catalogue[0], Mapping) and not any(map(np.ndim, catalogue[0].values()))
    return [catalogue] if is_row else list(catalogue)


def _paired_surveys(sources: list[Any], given: FitOptions) -> Iterator[tuple[Any, FitOptions, str | None]]:
    """A census has its own selection. Tables take those given, in order, or all share one."""
    tables = [is_bundled(source) or open_store(source) is None for source in sources]
    selections = given.selection if isinstance(given.selection, list | tuple) else [given.selection]
    if len(selections) not in (1, sum(tables)):
        raise InputError(
            f"there are {len(selections)} selections, and the tables number {sum(tables)}; give one "
            "for all, or one for each in the same order, or list the surveys in a TOML file"
        )
    if len(sources) > 1 and given.settings().area_arcmin2:
        raise InputError("several surveys each have their own area; list them in a TOML file")
    for place, source in enumerate(sources):
        if tables[place] or not any(tables):
            yield source, replace(given, selection=selections[sum(tables[:place]) % len(selections)]), None
        else:
            yield source, replace(given, **dict.fromkeys(("selection", "no_selection", *_LIMITS))), None


def _listed_surveys(path: Path, given: FitOptions) -> Iterator[tuple[Any, FitOptions, str | None]]:
    """The `[[survey]]` tables of a file. Paths in it are taken from its own folder."""
    try:
        listed = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    entries = listed.get("survey")
    if listed.keys() != {"survey"} or not isinstance(entries, list) or not entries:
        raise InputError(f"{path} must hold a [[survey]] table for each survey, and nothing else")
    if given.selection is not None:
        raise InputError(f"{path} says how each survey was selected; leave out --selection")
    allowed = "name", "catalogue", *_OWN_OPTIONS, *_OWN_SETTINGS
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict) or not isinstance(entry.get("catalogue"), str):
            raise InputError(f'{path}, survey {number}: give its table or census, as catalogue = "PATH"')
        if unknown := entry.keys() - set(allowed):
            raise InputError(
                f"{path}, survey {number}: unknown key {min(unknown)}; choose from {', '.join(allowed)}"
            )
        own = {key: entry[key] for key in _OWN_OPTIONS if key in entry}
        if own.get("selection", "ziparo") != "ziparo":
            own["selection"] = path.parent / Path(str(own["selection"])).expanduser()
        overrides = {**(given.overrides or {}), **{key: entry[key] for key in _OWN_SETTINGS if key in entry}}
        source = entry["catalogue"]
        source = source if is_bundled(source) else path.parent / Path(source).expanduser()
        yield source, replace(given, **own, overrides=overrides), str(entry.get("name", entry["catalogue"]))


def _read(source: Any, options: FitOptions, name: str | None, inputs: list[Input]) -> Catalogue:
    """One survey, whose inputs are added to the list."""
    settings = options.settings()
    if not is_bundled(source) and (store := open_store(source)):
        store.require_kind("line-census")
        require_virial(bool(settings.virial_scatter))
        if options.selection is not None or settings.cuts.label or settings.no_selection:
            raise InputError(f"{source} is a census, which has its own selection; give it no other")
        census = read_census(store)
        table = open_table(census.table, options.columns, options.missing)
        table.label = name or store.path.name
        if census.unusable:
            table.skipped += census.unusable
            table.notes.append(f"left out {len(census.unusable)} unusable: {', '.join(census.unusable[:5])}")
        catalogue = read_catalogue(table, settings, census.selection, census.columns)
        inputs.append(replace(store.as_input("census"), columns=table.columns_used))
        return catalogue

    selection = _selection(options, settings)
    table = open_table(source, options.columns, options.missing)
    table.label = str(name or table.label)
    catalogue = read_catalogue(table, settings, selection)
    used = table.columns_used
    inputs.append(
        Input("catalogue", source, None, used) if is_bundled(source) else Input.of("catalogue", source, used)
    )
    if selection and selection.source:
        inputs.append(selection.source)
    if isinstance(selection, MassSelection) and selection.note:
        table.notes.append(selection.note)
    return catalogue


def _selection(options: FitOptions, settings: FitSettings) -> Selection | None:
    source: Any = options.selection
    stated = source is not None or bool(settings.cuts.label)
    if settings.no_selection and (stated or settings.method == "truncated"):
        raise InputError(
            "--no-selection goes with no limit or selection function, nor with the truncated method"
        )
    if settings.method == "uncorrected":
        return None
    if not stated and not settings.no_selection:
        if settings.preset != "ziparo":
            raise InputError(
                f"the {settings.method} method needs a selection: give --selection STORE, or any of "
                "--limit-lbol, --limit-luminosity, --limit-fwhm and --limit-mbh, or --preset li or ziparo, "
                "or say --no-selection"
            )
        source = "ziparo"
    return choose_selection(source, settings.cuts, bool(settings.virial_scatter))
