"""A checksum of a user's job as this process has loaded it, which may not be what its files now hold."""

import ast
import hashlib
import sys
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import Path

# For each file: its module's spec, which a reload replaces, and what the file held at that time.
_seen: dict[Path, tuple[object, bytes]] = {}


def source_checksum(module: str, folder: Path) -> str:
    """Of `module`, and of the modules under `folder` that it imports. Call it just after an import."""
    digest = hashlib.sha256()
    for name, source in sorted(_sources(module, folder).items()):
        digest.update(name.encode() + hashlib.sha256(source).digest())
    return digest.hexdigest()[:12]


def forget_unseen(module: str, folder: Path) -> None:
    """Have these modules imported again if others imported them, from who knows which source."""
    known = set(_seen)
    for name in _sources(module, folder):
        if (path := _file(name, folder)) and path not in known:
            del _seen[path]
            sys.modules.pop(name, None)


def _sources(module: str, folder: Path) -> dict[str, bytes]:
    # In a folder of installed packages, the neighbours are libraries.
    installed = folder.name in ("site-packages", "dist-packages")
    sources, waiting = dict[str, bytes](), [module]
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        foreign = top == "farm" or (installed and top != module.partition(".")[0])
        if name not in sources and not foreign and (path := _file(name, folder)):
            sources[name] = _loaded_source(name, path)
            package = name if path.name == "__init__.py" else name.rpartition(".")[0]
            waiting += [package, *_imports(sources[name], package)]
    return sources


def _file(name: str, folder: Path) -> Path | None:
    base = folder.joinpath(*name.split("."))
    return next(filter(Path.is_file, [base / "__init__.py", base.with_suffix(".py")]), None) if name else None


def _loaded_source(name: str, path: Path) -> bytes:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    earlier, source = _seen.get(path, (None, None))
    reloaded = earlier is not None and earlier is not spec
    if source is None or spec is None or reloaded:
        source = path.read_bytes()
    _seen[path] = spec, source
    return source


@lru_cache(maxsize=1024)
def _imports(source: bytes, package: str) -> list[str]:
    names = []
    with suppress(SyntaxError, ImportError):  # in a module that is never reached
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names
