"""One galaxy's files, measured as `fit-spectrum` does: a cell of the cube `spectra`."""

import re
from pathlib import Path

from farm.errors import InputError, RunError
from farm.inputs.spectrum import Spectrum, read_spectrum
from farm.inputs.spectrum_fits import split_choice
from farm.job import Arrays
from farm.settings import checksum
from farm.spectra.census import record
from farm.spectra.census.injection import sensitivity
from farm.spectra.census.parent import Row
from farm.spectra.census.settings import LENIENT_RULE, CensusSettings
from farm.spectra.fit_spectrum import MAX_REDSHIFT, measure_spectrum
from farm.spectra.planting import Backdrop
from farm.spectra.result import SpectrumFit
from farm.spectra.rule import judge
from farm.spectra.settings import Rule


def measure_galaxy(rows: list[Row], folder: Path, settings: CensusSettings) -> tuple[Arrays, Backdrop | None]:
    """The cell's variables, and what lines are planted in if any of the files can be used."""
    problems, measured = [], {}
    for number, row in enumerate(rows):
        source = str(folder / Path(row.path).expanduser())
        try:
            measured[number] = _fits(_read(source, row, settings), row, settings)
        except (RunError, MemoryError):
            raise
        except Exception as error:  # whatever is wrong with one file, the survey goes on
            _require_unchanged(source, row)
            problems.append(_reason(error, source, row))
    if not measured:
        return record.unusable(problems), None
    chosen = next(iter(measured))
    if len(measured) > 1:
        chosen = max(measured, key=lambda number: sensitivity(measured[number][0].backdrop))
    return record.of_fits(chosen, *measured[chosen], problems)


def _read(source: str, row: Row, settings: CensusSettings) -> Spectrum:
    if not row.path:
        raise InputError("its row names no file")
    if not row.checksum:
        raise InputError(f"{source} is missing, or cannot be opened")
    if not 0 < row.z <= MAX_REDSHIFT:
        raise InputError(f"{source} needs a redshift above 0 and up to {MAX_REDSHIFT:g} in the table")
    try:
        data = read_spectrum(source, row.z, wave_unit=row.wave_unit, flux_unit=row.flux_unit)
    except InputError:  # the job's units are only for files that cannot be read without them
        wave_unit, flux_unit = row.wave_unit or settings.wave_unit, row.flux_unit or settings.flux_unit
        data = read_spectrum(source, row.z, wave_unit=wave_unit, flux_unit=flux_unit)
    if data.record.checksum != row.checksum:
        _require_unchanged(source, row)
    return data


def _fits(data: Spectrum, row: Row, settings: CensusSettings) -> tuple[SpectrumFit, SpectrumFit]:
    """The fit under the default rule, and one with the mass that another rule may come to want."""
    fit = measure_spectrum(data, row.z, settings.for_file(Rule(), row.disperser))
    if fit.detected or not judge(fit.measured, LENIENT_RULE).detected[0]:
        return fit, fit
    return fit, measure_spectrum(data, row.z, settings.for_file(LENIENT_RULE, row.disperser))


def _require_unchanged(source: str, row: Row) -> None:
    """Fail the cell, so that it can be tried again, if its file is not the one that the store has noted."""
    path = split_choice(source)[0]
    if row.checksum and not (path.is_file() and checksum(path) == row.checksum):
        raise RunError(f"{source} has changed or gone since the run began; resume with --retry-failed")


def _reason(error: Exception, source: str, row: Row) -> str:
    """The message without the file's folders, so that the cube is the same wherever they lie."""
    text = str(error) if isinstance(error, InputError) else f"{source}: {type(error).__name__}: {error}"
    text = " ".join(text.replace(f"{Path(source).parent}/", "").split())
    text = re.sub(r"--(wave|flux)-unit", r"\1_unit", text).replace(
        "--z", "z"
    )  # as a job or a table names them
    return text if row.label.partition("[")[0] in text else f"{row.label}: {text}"
