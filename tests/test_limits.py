"""Input past each stated limit is refused before it is allocated: here, with 1 GB of room to do it in."""

import os
import resource
import sys

import pytest
from astropy.io import fits

from tests.command import refusal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")

LINES = 'kind = "broad-line"\nseed = 1\n'
GRID = (
    "[grid]\nlog_mstar = {{start = 8, stop = 12, num = {0}}}\nlog_mbh = {{start = 6, stop = 9, num = {0}}}\n"
)


def capped_refusal(*words, cwd):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    message = refusal(*words, cwd=cwd, preexec_fn=cap)
    assert not (cwd / "storage").exists()
    return message


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (LINES + "realizations = 1000000\n" + GRID.format(1000), "limit of 1e10"),
        (LINES + "realizations = 100000000000\n" + GRID.format(2), "realizations"),
        (LINES + GRID.format(10**9), "num"),
        (LINES + GRID.format(10**5), "limit of 1e10"),
        ('kind = "host-bias"\nseed = 1\ntargets = "berger"\ngalaxies = 10000000000', "galaxies|1e10"),
        ('kind = "host-bias"\nseed = 1\ntargets = "berger"\nfield_kpc = 900', "1024|field_kpc"),
    ],
    ids=["cells", "realizations", "axis", "two long axes", "galaxies", "field"],
)
def test_too_large_a_campaign(tmp_path, job, message):
    (tmp_path / "job.toml").write_text(job)
    refused = capped_refusal("run", "job.toml", cwd=tmp_path)
    assert any(part in refused for part in message.split("|"))


def test_too_large_a_job_file(tmp_path):
    (tmp_path / "job.toml").write_text(LINES)
    os.truncate(tmp_path / "job.toml", 2**33)
    assert "limit of 1 MB" in capped_refusal("run", "job.toml", cwd=tmp_path)


def test_too_long_a_catalogue(tmp_path):
    (tmp_path / "agn.csv").write_text("z,log_mbh,log_mstar\n" + "5,7.1,9.2\n" * 10**7)
    assert "100,000" in capped_refusal("fit-relation", "agn.csv", "--limit-mbh", 6, cwd=tmp_path)


def test_too_large_a_stamp(tmp_path):
    side = 12_000
    header = fits.PrimaryHDU([[0.0]]).header
    header.update(BITPIX=-32, NAXIS1=side, NAXIS2=side, BUNIT="nJy", PIXSCALE=0.03)
    for name in ("mosaic.fits", "error.fits"):
        header.tofile(tmp_path / name)
        os.truncate(tmp_path / name, 2880 + 4 * side**2)
    fits.PrimaryHDU([[0.1, 0.2, 0.1], [0.2, 1.0, 0.2], [0.1, 0.2, 0.1]]).writeto(tmp_path / "psf.fits")
    words = ["mosaic.fits", "--error", "error.fits", "--psf", "psf.fits", "--size", 300]
    assert "1024" in capped_refusal("fit-host", *words, cwd=tmp_path)
