"""The whole comparison, with the bundled models."""

import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest

import OWTEngine
from OWTEngine.cli import main
from OWTEngine.inference.case import Case
from OWTEngine.inference.folder import bundled_names, describe
from OWTEngine.inference.runtime import Graphs
from OWTEngine.studies.follow_up import wording
from OWTEngine.studies.follow_up.comparison import Comparison
from OWTEngine.studies.follow_up.conditions import Conditions
from OWTEngine.studies.follow_up.limits import Limits, limits_of
from OWTEngine.studies.follow_up.timepoint import Timepoint
from Testing.scans.dicom_writer import write_series
from Testing.shared import DATA, needs_data


@pytest.fixture(scope="module")
def scan(chest):
    return OWTEngine.Scan(chest.voxels[:22], chest.affine)


@pytest.fixture(scope="module")
def case(scan):
    return OWTEngine.open_case(scan, background=False)


@pytest.fixture(scope="module")
def timepoint(case):
    return Timepoint(case)


def by_organ(comparison):
    return {row.organ: row for row in comparison.organs}


def test_the_command_on_two_dicom_visits(scan, tmp_path, capsys):
    larger = OWTEngine.Scan(scan.voxels, scan.affine * [[1.05], [1.05], [1.05], [1]])
    write_series(scan, tmp_path / "a", PatientID="SECRET-1", StudyDate="20260301")
    write_series(larger, tmp_path / "b", PatientID="SECRET-2", StudyDate="20260101")
    arguments = ["compare", str(tmp_path / "a"), str(tmp_path / "b"), "-o", str(tmp_path / "out"), "--json"]
    assert main(arguments) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    liver = result["organs"][0]
    assert (liver["organ"], liver["changed"]) == ("liver", True)
    assert liver["change_percent"] == pytest.approx(15.8, abs=3)
    assert liver["change_percent"] == pytest.approx(100 * (liver["after_ml"] / liver["before_ml"] - 1), abs=0.1)
    assert {row["status"] for row in result["lesions"]} <= {"new", "gone", "grown", "shrunk", "stable"}
    assert result["same_person"] is False and "two different people" in result["notes"][0]
    assert printed.err.startswith("WARNING") and "Swap them" in printed.err and "Swap them" in result["notes"][1]

    files = {path.suffix: path.read_text("utf-8-sig") for path in (tmp_path / "out").iterdir()}
    assert json.loads(files[".json"]) == result
    assert float(next(csv.DictReader(files[".csv"].splitlines()))["after_ml"]) == liver["after_ml"]
    page = files[".html"]
    assert re.search('class="warning".*two different people', page) and page.count("<img") >= 12
    assert set(re.findall('(?:src|href)="(#|[a-z]+:)?', page)) == {"#", "data:"} and "<script" not in page
    assert not any("SECRET" in text or str(tmp_path) in text for text in files.values())


def test_a_token_file_gives_the_numbers_of_its_scan(case, tmp_path, capsys):
    OWTEngine.save_tokens(case.tokens, tmp_path / "before.owt")
    comparison = OWTEngine.compare(tmp_path / "before.owt", case)
    liver = by_organ(comparison)["liver"]
    assert abs(liver.change_percent) < 0.5 and liver.changed is False
    assert comparison.same_person and not any(row.changed for row in comparison.organs)

    page = OWTEngine.save_comparison(comparison, tmp_path)
    assert "before, axial, <b>model-generated" in page.read_text() and "after, axial<" in page.read_text()
    page.write_text("my remarks")
    with pytest.raises(OWTEngine.InputError, match="--overwrite"):
        OWTEngine.save_comparison(comparison, tmp_path)
    assert page.read_text() == "my remarks"
    assert main(["compare", "a.nii", "b.nii", "-o", str(page)]) == 2
    assert "is a file" in capsys.readouterr().err


def test_long_scans_are_measured_in_turn_with_the_same_result(scan, case, monkeypatch):
    usual = OWTEngine.compare(case, case).as_json()
    monkeypatch.setattr("OWTEngine.scans.scan.LONG_BYTES", 0)
    monkeypatch.setattr(Graphs, "frugal", False)
    assert OWTEngine.compare(scan, scan).as_json() == usual
    assert Graphs.frugal


def test_a_darker_liver_is_flagged_only_within_one_phase(case, timepoint):
    def with_values(change):
        return Timepoint(replace(case, scan=replace(case.scan, voxels=change(case.scan.voxels).astype(np.int16))))

    fatty = with_values(
        lambda voxels: voxels - 50 * case.mask(case.model.description.select("liver")).voxels.astype(int)
    )
    rows = by_organ(Comparison(timepoint, fatty))
    assert rows["liver"].change_hu == pytest.approx(-50, abs=1) and rows["liver"].attenuation_changed
    assert rows["spleen"].attenuation_changed is rows["liver"].changed is False

    enhanced = Comparison(timepoint, with_values(lambda voxels: voxels + 80 * (voxels > 0)))
    assert all(row.change_hu is None for row in enhanced.organs) and not any(row.status for row in enhanced.lesions)
    assert by_organ(enhanced)["liver"].limit_percent > rows["liver"].limit_percent
    assert any("contrast phase" in note for note in enhanced.notes)


def test_an_organ_in_one_scan_alone_gets_no_verdict(case, timepoint):
    groups = {name: group for name, group in case.tokens.groups.items() if name != "spleen"}
    without = Case(case.model, replace(case.tokens, groups=groups, reasons={"spleen": "nothing there"}), case.scan)
    comparison = Comparison(timepoint, Timepoint(without))
    spleen = by_organ(comparison)["spleen"]
    assert spleen.before_ml > 50 and spleen.after_ml is spleen.changed is None
    assert spleen.remark == "not found in the later scan: nothing there"
    assert any(note.endswith("not compared: spleen.") for note in comparison.notes)
    with pytest.raises(OWTEngine.InputError, match="no organ in common"):
        OWTEngine.compare(case, Case(case.model, replace(case.tokens, groups={}), case.scan))


def test_no_change_is_given_for_an_organ_whose_accuracy_is_unknown(case, timepoint):
    unsure = Timepoint(case)
    unsure.model = replace(unsure.model, unmeasured=["spleen"])
    spleen = by_organ(Comparison(timepoint, unsure))["spleen"]
    assert spleen.before_ml == spleen.after_ml > 50 and spleen.change_percent is spleen.changed is None


def test_limits_are_those_of_the_bundled_models_alone():
    for name in bundled_names():
        model = describe(name)
        limits = limits_of(model)
        measured = {organ.name for organ in model.organs} - set(model.unmeasured)
        assert set(limits.volume_percent["alike"]) == set(limits.volume_percent["unlike"]) == measured
        assert set(limits.lesion_mm) == {group.name for group in model.lesions}
        assert limits_of(replace(model, hash="fine-tuned")) == Limits()


def test_it_says_when_lesions_were_not_looked_for(scan):
    case = OWTEngine.open_case(scan, background=False, lesions=False)
    assert wording.totals(OWTEngine.compare(case, case)) == ["Lesions were not looked for."]


@needs_data
def test_two_phases_of_one_visit_give_no_verdict_on_a_tumour_or_a_vein():
    scans = (DATA / f"unlabelled/hcc011_{phase}_image.nii.gz" for phase in ("arterial_late", "venous"))
    comparison = OWTEngine.compare(*scans)
    assert comparison.lesions and not any(row.status for row in comparison.lesions) and not comparison.burden
    assert by_organ(comparison)["portal_vein"].changed is None


def test_a_ct_with_an_mr_has_no_attenuation(timepoint):
    other = Timepoint.__new__(Timepoint)
    other.model = describe("mr")
    assert not Conditions.of(timepoint, other).compares_attenuation


@needs_data
def test_two_real_scans_of_one_visit_show_no_change():
    scans = (DATA / f"unlabelled/hcc009_visit1_{phase}_image.nii.gz" for phase in ("plain", "contrast"))
    comparison = OWTEngine.compare(*scans)
    rows = by_organ(comparison)
    assert rows["liver"].changed is rows["spleen"].changed is False
    assert comparison.same_person and not any(row.status for row in comparison.lesions)
    assert rows["right_kidney"].partial and abs(rows["right_kidney"].change_percent) < 20  # 36% without the cut
