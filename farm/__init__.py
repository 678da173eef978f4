"""A simulation farm for the selection and measurement biases of JWST's early black holes."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Loaded on first use, so that `farm --help` is quick and fitters load no cluster code.
_PUBLIC = {
    "farm.errors": ["InputError", "RunError"],
    "farm.settings": ["AxisValues", "InputPath", "Range", "Settings"],
    "farm.job": ["Axis", "Cells", "Cube", "DONE", "FAILED", "Job", "JobSettings", "PENDING", "Variable"],
    "farm.campaign.template": ["init"],
    "farm.campaign.planning": ["plan"],
    "farm.campaign.running": ["resume", "run"],
    "farm.campaign.submission": ["cancel", "submit"],
    "farm.campaign.state": ["Status", "status"],
    "farm.campaign.reduction": ["reduce"],
    "farm.campaign.replaying": ["replay"],
    "farm.store": ["Store"],
    "farm.store.verify": ["verify"],
    "farm.spectra.selection_function": ["SelectionFunction"],
    "farm.spectra.completeness": ["Completeness"],
    "farm.spectra.census.mock_survey": ["mock_survey"],
    "farm.spectra.fit_spectrum": ["fit_spectrum"],
    "farm.magnitude_posterior": ["MagnitudePosterior"],
    "farm.imaging.correct": ["correct"],
    "farm.imaging.observed.fit_host": ["fit_host"],
    "farm.relation.fit": ["fit_relation"],
    "farm.relation.options": ["relation_likelihood"],
    "farm.relation.predict": ["predict"],
    "farm.sed.fit": ["fit_sed"],
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted([*_MODULE_OF, "report"])


def __getattr__(name: str) -> Any:
    if name == "report":  # a package that can be called
        return import_module("farm.report")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'farm' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
