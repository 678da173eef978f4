from html.parser import HTMLParser

import pytest

import farm
from farm.store import Store
from tests.command import farm_json
from tests.engine.toy import run_toy

NASTY = "<script>alert(1)</script> $\\frac$ & {{ 7 * 7 }}"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def assert_self_contained(self):
        assert not {"script", "link", "iframe"} & {tag for tag, _ in self.tags}
        assert all(each["src"].startswith("data:image/png") for tag, each in self.tags if tag == "img")


def test_a_partial_run_shows_its_failures_settings_and_provenance(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_FAIL", "draw")
    (table := tmp_path / "table").write_text("1")
    store = run_toy(tmp_path / "toy.zarr", labels={NASTY: 1}, table=table).store
    Store.open(store).blocks().erase(0)
    assert farm_json("report", store)["page"] == str(tmp_path / "toy-report/index.html")
    page = Page(tmp_path / "toy-report/index.html")
    page.assert_self_contained()
    for expected in (
        "Partial run",
        "ArithmeticError: no good",
        "cut.above",
        "sha256:6b86b273",
        "numpy",
        NASTY,
    ):
        assert expected in page.text


def test_a_partial_host_campaign_is_drawn_and_names_stay_text(tmp_path):
    target = {"name": NASTY, "filter": "F356W", "z": 6.4, "exposure_s": 3100, "quasar_mag": 22}
    targets = [{**target, "host_mag": 23, "host_mag_err": 0.2}]
    job = {"kind": "host-bias", "seed": 1, "galaxies": 6, "targets": targets}
    store = farm.run(job, tmp_path / "s", workers=0, quiet=True).store
    Store.open(store).blocks().erase(0)
    written = farm.report(store, tmp_path / "out")
    page = Page(written.page)
    page.assert_self_contained()
    assert f"{NASTY} F356W" in page.text
    assert len(written.figures) == 2 * [tag for tag, _ in page.tags].count("img") > 0
    assert {path.read_bytes()[1:4] for path in written.figures} == {b"PNG", b"PDF"}


def test_someone_elses_page_is_not_overwritten(tmp_path):
    store = run_toy(tmp_path / "s").store
    assert farm.report(store) == farm.report(store)
    (tmp_path / "index.html").write_text("my site")
    with pytest.raises(farm.InputError, match="is not a farm report"):
        farm.report(store, tmp_path)
