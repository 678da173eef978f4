"""The HTML page. `farm.report(store)` is the Python twin of `farm report`, and takes a relation fit too."""

import sys
from types import ModuleType
from typing import Any


class _CallableModule(ModuleType):
    """The verb's twin and this package have to share the name `farm.report`."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if arguments and hasattr(arguments[0], "verdict"):
            from farm.report.fit_page import write_fit_page

            return write_fit_page(*arguments, **options)
        from farm.report.store_page import write_report

        return write_report(*arguments, **options)


sys.modules[__name__].__class__ = _CallableModule
