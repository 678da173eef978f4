import numpy as np
import pytest

from farm import InputError, fit_spectrum
from validation.line_masses import real_rows

#: Its [O III] has the very wings that its Hα has, so they are an outflow's.
MISSED = {"spec-0280-51612-0117.fits"}


@pytest.fixture(scope="module")
def known(reference_data):
    return list(real_rows(reference_data))


def test_the_known_spectra_get_their_verdicts(known):
    def files(expected, *verdicts):
        return {
            row["file"] for row in known if row["expected"] == expected and row["verdict"] not in verdicts
        }

    assert not files("not broad", "narrow", "outflow") and not files("no coverage", "refused")
    assert files("broad", "broad") == MISSED
    assert next(row["verdict"] for row in known if "167741" in row["file"]) == "narrow"


def test_single_gaussians_give_the_masses_of_taylor_et_al(known):
    offsets = np.abs([row["less published"] for row in known if "less published" in row])
    assert len(offsets) == 9 and np.median(offsets) < 0.1 and offsets.max() < 0.4


def test_gn_68797_is_fitted_with_its_absorption_in_both_gratings(reference_data):
    folder = reference_data / "spectra"
    medium = fit_spectrum(next(folder.glob("jades-gdn198-*.spec.fits")), 5.0398)
    high = fit_spectrum(folder / "g395h_jades_gn_68797_broad.csv", 5.0398)
    assert medium.chi2 / medium.channels < 2105 / 115 / 5
    for found in (medium, high):
        assert -400 < found.absorption["velocity_kms"] < -100
    assert medium.broad_flux[1] == pytest.approx(high.broad_flux[1], rel=0.25, abs=0)


def test_gn_58441_is_not_broad_and_a_line_in_the_detector_gap_is_refused(reference_data):
    folder = reference_data / "spectra"
    narrow = fit_spectrum(folder / "g395h_jades_gn_58441_narrow.csv", 5.9688, resolving_power=2700)
    assert not narrow.detected and narrow.sigma_single_kms == pytest.approx(66, abs=5)
    with pytest.raises(InputError, match="falls in a gap"):
        fit_spectrum(next(folder.glob("jades_009422_*")), 5.943)


def test_odd_files_get_the_right_answer_or_their_cause(reference_data):
    odd = reference_data / "spectra/odd"
    assert fit_spectrum(odd / "spike2.csv", 4.1696).verdict == "narrow"
    with pytest.raises(InputError, match="IRAF"):
        fit_spectrum(next(odd.glob("spec_J0015*")), 0.1684)
    with pytest.raises(InputError, match=r"holds 2 spectra; choose which as 'wfss_x1d.fits\[N\]'"):
        fit_spectrum(odd / "wfss_x1d.fits", 5)
    assert not fit_spectrum(f"{odd}/wfss_x1d.fits[2]", 5).detected
    original = fit_spectrum(odd.parent / "known/spec-0651-52141-0434.fits", 0.06991, profile="gaussian")
    units = {"wave_unit": "A", "flux_unit": "1e-17 flam"}
    retyped = fit_spectrum(next(odd.glob("*_ivar.csv")), 0.06991, profile="gaussian", **units)
    assert retyped.log_mbh == pytest.approx(original.log_mbh, abs=0.02)
