"""How hot loops are compiled."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

#: Fast arithmetic that still honours NaN and infinity.
FAST = {"reassoc", "contract", "arcp", "nsz", "afn"}
# A callee that is not inlined runs as one copy when freshly compiled and as another when loaded from
# the cache. With fast arithmetic they round differently, and a resumed run would differ from a first.
_OPTIONS = {"nogil": True, "error_model": "numpy", "forceinline": True}


def kernel(cached: bool = True, calls_folder: bool = False, **options: Any) -> Callable[[F], F]:
    """`numba.njit` that frees the GIL, so that a worker stays responsive, and caches where it can.

    Numba notices changes only in a kernel's own file, so keep its callees and constants there too. With
    `calls_folder` they may be anywhere in its folder, and need not be `cached` themselves.
    """

    def decorate(function: F) -> F:
        if calls_folder:  # the cache's file is named after the function
            sources = sorted(Path(function.__code__.co_filename).parent.glob("*.py"))
            function.__qualname__ += f"_{zlib.crc32(b''.join(map(Path.read_bytes, sources))):08x}"
        compiled = numba.njit(**{**_OPTIONS, **options})(function)
        if cached:
            with suppress(RuntimeError):  # neither the installation nor the home folder is writable
                compiled.enable_caching()
        return cast(F, compiled)

    return decorate
