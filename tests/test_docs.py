"""The manual's examples run, its links lead somewhere, and its generated pages are current."""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs.api_page import api_page, public
from docs.settings_page import settings_page

ROOT = Path(__file__).parents[1]
RELEASED = "9bc40b0"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("*/README.md")])
PAGES = [page for page in PAGES if not page.parent.name.startswith(".")]

# One interpreter runs a whole page, so that its imports are paid for once.
RUNNER = """
import json, shlex, sys
from contextlib import ExitStack, redirect_stdout
from farm.cli import app

namespace = {"__name__": "__main__"}
for language, code in json.load(sys.stdin):
    if language == "python":
        exec(code, namespace)
        continue
    words = shlex.split(code, comments=True)[1:]
    with ExitStack() as stack:
        if ">" in words:
            stack.enter_context(redirect_stdout(stack.enter_context(open(words[-1], "w"))))
            words = words[:-2]
        assert not app(words, standalone_mode=False), code
"""


def examples(page):
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        if language == "python":
            yield language, code
        else:
            yield from (
                (language, line) for line in code.replace("\\\n", " ").splitlines() if line[:5] == "farm "
            )


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=name)
def test_examples_run(page, tmp_path):
    run_examples(page, ROOT, tmp_path)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The manual and job files of the last release."""
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASED], capture_output=True)
    if archive.returncode:
        pytest.skip("the project's git history is not here")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    spectra = folder / "jobs/quickstart_spectra.toml"  # the changelog's upgrade step
    spectra.write_text('preset = "ziparo"\n' + spectra.read_text("utf-8"), "utf-8")
    return folder


@pytest.mark.validate
def test_the_released_manuals_examples_still_run(released, tmp_path_factory):
    runnable = [page for page in released.rglob("*.md") if any(examples(page))]
    assert len(runnable) > 10
    for page in runnable:
        run_examples(page, released, tmp_path_factory.mktemp(page.stem))


def run_examples(page, root, tmp_path):
    for folder in ("jobs", "configs"):
        shutil.copytree(root / folder, tmp_path / folder)
    done = subprocess.run(
        [sys.executable, "-W", os.environ.get("PYTHONWARNINGS", "error"), "-c", RUNNER],
        input=json.dumps(list(examples(page))),
        cwd=tmp_path,
        env={**os.environ, "MPLBACKEND": "Agg"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{page}: {done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize(("page", "generate"), [("settings", settings_page), ("api", api_page)])
def test_generated_pages_are_current(page, generate):
    assert (ROOT / f"docs/{page}.md").read_text("utf-8") == generate(), f"run `python docs/{page}_page.py`"


def documented_names(thing):
    """A function's parameters, or a result's own fields. Settings describe theirs on their own page."""
    if inspect.isfunction(thing):
        return list(inspect.signature(thing).parameters)
    own = {} if hasattr(thing, "model_fields") else inspect.get_annotations(thing)
    return [name for name, kind in own.items() if name[0] != "_" and "ClassVar" not in str(kind)]


def test_every_public_parameter_and_field_is_described():
    missing = [
        f"{title}: {name}"
        for things in public().values()
        for title, thing in things.items()
        for name in documented_names(thing)
        if not re.search(rf"\b{name}\b", thing.__doc__ or "")
    ]
    assert not missing
