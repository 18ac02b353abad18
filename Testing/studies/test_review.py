"""Verdicts and corrections: they are saved at once, reach the tables, and outlast a rerun and a crash."""

import csv
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pytest

from OWTEngine import InputError, read_scan, segment_many
from OWTEngine.scans.write import write_mask
from OWTEngine.studies import review as reviewing
from OWTEngine.studies.concerns import concerns_of, gravity, jump_of
from OWTEngine.studies.labels import labels_for, labels_stamp
from OWTEngine.studies.review import Review
from Testing.phantoms import phantom
from Testing.released.relocate import STORED
from Testing.scans.dicom_writer import PATIENT_ID, PATIENT_NAME, write_series
from Testing.search.archive import save

MODEL = STORED / "model"  # tiny, and knows phantoms


@pytest.fixture
def run(tmp_path):
    (tmp_path / "scans").mkdir()
    for seed in range(2):
        save(phantom(seed)[0], tmp_path / f"scans/p{seed}.nii")
    return lambda **options: segment_many([tmp_path / "scans"], tmp_path / "out", model=MODEL, **options)


def read_table(path):
    with path.open(encoding="utf-8-sig") as file:
        return {(row["scan"], row.get("organ")): row for row in csv.DictReader(file)}


def cut_liver(labels):
    """Without the liver's lower half. Also returns what is left of it, in mL."""
    voxels = labels.voxels.copy()
    voxels[:8][voxels[:8] == 1] = 0
    return replace(labels, voxels=voxels), round((voxels == 1).sum() * labels.grid.voxel_ml, 1)


def test_an_edit_in_a_second_format_does_not_supersede_an_accepted_correction(tmp_path):
    scan, out = save(phantom()[0], tmp_path / "p.nii"), tmp_path / "out"
    segment_many([scan], out, model=MODEL)
    review = Review(out)
    whole = review.read("p")[1].labels
    labels, volume = cut_liver(review.read("p")[1].labels)
    review.save_mask("p", labels)
    review.judge("p", "accepted")
    segment_many([scan], out, model=MODEL, extension=".nrrd")
    whole.voxels[whole.voxels == 2] = 0
    write_mask(whole, out / "p_organs.nrrd", review.entry("p").organs)
    assert any("not p_organs.nrrd" in note for note in Review(out).notes)
    liver = read_table(out / "measurements.csv")["p", "liver"]
    assert (float(liver["volume_ml"]), liver["verdict"]) == (volume, "accepted")


@pytest.mark.parametrize("extension", [".nii.gz", ".seg.nrrd", ".dcm", ".rtstruct.dcm"])
def test_an_edit_and_a_verdict_reach_the_tables_and_outlast_a_rerun(tmp_path, extension):
    write_series(phantom()[0], tmp_path / "p", SeriesDescription="Venous Quixote")
    out = tmp_path / "out"
    segment_many([tmp_path / "p"], out, model=MODEL, extension=extension)
    before = read_table(out / "measurements.csv")
    review = Review(out)
    labels, volume = cut_liver(review.read("p")[1].labels)
    assert review.save_mask("p", labels).edited
    assert review.judge("p", "accepted").verdict == "accepted"

    for options in ({}, {"threshold": 0.7}):
        rows = read_table(out / "measurements.csv")
        liver = rows["p", "liver"]
        assert float(liver["volume_ml"]) == volume < float(before["p", "liver"]["volume_ml"])
        assert [liver[key] for key in ("edited", "mark", "quality", "verdict")] == ["True", "edited", "", "accepted"]
        assert (liver["date"], liver["series_description"]) == ("2024-01-02", "Venous")
        spleen = rows["p", "spleen"]
        difference = float(liver["parenchyma_intensity"]) - float(spleen["parenchyma_intensity"])
        assert float(spleen["liver_less_spleen"]) == round(difference, 1)  # which follows the liver's edit
        of_scan = {"mask_edited": "True", "verdict": "accepted", "liver_less_spleen": spleen["liver_less_spleen"]}
        assert spleen == before["p", "spleen"] | of_scan
        assert float(read_table(out / "scans.csv")["p", None]["liver_volume_ml"]) == volume
        assert not segment_many([tmp_path / "p"], out, model=MODEL, extension=extension, **options).failures
    np.testing.assert_array_equal(Review(out).read("p")[1].labels.voxels, labels.voxels)
    texts = b"".join(path.read_bytes() for path in (*out.glob("*.csv"), *out.glob(".done/*")))
    assert not any(word.encode() in texts for word in (PATIENT_ID, *PATIENT_NAME.split("^")))


def test_a_rerun_measures_a_mask_that_another_program_edited(run, tmp_path):
    run(organs="liver")
    path = tmp_path / "out/p1_organs.nii.gz"
    labels, volume = cut_liver(read_scan(path))
    labels.voxels[:2, :5, :5] = 4  # a spleen, which was not asked for
    save(labels, path)
    batch = run(organs="liver")
    assert (batch.segmented, batch.failures, batch.notes) == (0, {}, [])
    assert [(row["organ"], row["volume_ml"], row["edited"]) for row in batch.rows[1:]] == [
        ("liver", volume, True),
        ("spleen", 4.8, True),
    ]
    save(replace(labels, voxels=0 * labels.voxels), path)
    (liver,) = Review(tmp_path / "out").entry("p1").rows
    assert (liver["found"], liver["volume_ml"], liver["reason"]) == (False, 0, "removed by an edit")
    assert run(organs="liver", overwrite=True).rows[1]["volume_ml"] > volume


def test_a_crash_between_the_mask_and_its_rows_loses_nothing(run, tmp_path, monkeypatch):
    run()
    review = Review(tmp_path / "out")
    labels, volume = cut_liver(review.read("p0")[1].labels)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(reviewing, "store_edit", lambda *_: 1 / 0)
        review.save_mask("p0", labels)
    Review(tmp_path / "out")
    assert float(read_table(tmp_path / "out/measurements.csv")["p0", "liver"]["volume_ml"]) == volume


def test_a_rejected_scan_stays_out_of_statistics_and_of_labels(run, tmp_path):
    run()
    out = tmp_path / "out"
    scan = read_scan(tmp_path / "scans/p0.nii")
    review = Review(out)
    organs = review.entry("p0").organs
    np.testing.assert_array_equal(labels_for(out, scan, organs).labels.voxels, review.read("p0")[1].labels.voxels)
    stamp = labels_stamp(out, review.record("p0").scan)
    (out / "measurements.csv").write_text("mine")
    review.judge("p0", "rejected")
    assert (out / "measurements.csv").read_text() == "mine"
    assert "measurements.csv was not brought up to date" in review.notes[0]
    rows = read_table(out / "scans.csv")
    assert [bool(rows[name, None]["liver_volume_ml"]) for name in ("p0", "p1")] == [False, True]
    assert labels_stamp(out, review.record("p0").scan) not in ("", stamp)
    with pytest.raises(InputError, match="was rejected"):
        labels_for(out, scan, organs)
    with pytest.raises(InputError, match="no mask of this scan"):
        labels_for(out, phantom(5)[0], organs)


def test_a_mask_is_never_laid_on_another_patient(run, tmp_path):
    run()
    review = Review(tmp_path / "out")
    scan, mask = review.read("p0")
    with pytest.raises(InputError, match="Another scan"):
        review.save_mask("p1", mask.labels, scan)
    shutil.copy(tmp_path / "scans/p0.nii", tmp_path / "scans/p1.nii")
    with pytest.raises(InputError, match="Another scan"):
        review.read("p1")
    with pytest.raises(InputError, match="holds no batch"):
        Review(tmp_path / "scans")


def test_failures_are_kept_until_their_scans_succeed(run, tmp_path):
    (tmp_path / "scans/p2.nii").write_text("cut short")
    run()
    assert "The scan is not a NIfTI file" in Review(tmp_path / "out").failures()["p2"]
    save(phantom(2)[0], tmp_path / "scans/p2.nii")
    run()
    assert Review(tmp_path / "out").failures() == {}


def test_every_frame_of_a_4d_scan_is_a_case(tmp_path):
    scans = [phantom(seed)[0] for seed in range(2)]
    nibabel.save(nibabel.Nifti1Image(np.stack([one.voxels for one in scans]).T, scans[0].affine), tmp_path / "a.nii")
    for done in (0, 2):
        batch = segment_many([tmp_path / "a.nii"], tmp_path / "out", "liver", MODEL)
        assert ([row["scan"] for row in batch.rows], batch.skipped) == (["a_frame0", "a_frame1"], done)
    assert batch.rows[0]["volume_ml"] != batch.rows[1]["volume_ml"]
    np.testing.assert_array_equal(Review(tmp_path / "out").read("a_frame1")[0].voxels, scans[1].voxels)


def test_poor_missing_and_outlying_organs_come_first():
    random = np.random.default_rng(0)
    usual = {"model": "ct", "organ": "liver", "label": 1, "found": True, "cut_off": [], "quality": 0.95}
    scans = {f"p{n}": [usual | {"volume_ml": 1600 * random.lognormal(0, 0.2)}] for n in range(30)}
    faults = [{"quality": 0.7}, {"volume_ml": 300}, {"volume_ml": 7000}, {"found": False}, {"cut_off": ["top"]}]
    for number, fault in enumerate(faults):
        scans[f"p{number}"][0] |= fault
    concerns = concerns_of(scans)
    assert set(sorted(scans, key=lambda name: -gravity(concerns[name]))[:5]) == {f"p{n}" for n in range(5)}
    assert concerns["p1"][0].text.startswith("liver: 300 mL, where 1,")


def test_a_fault_of_the_whole_scan_outweighs_an_odd_organ():
    def rows(length=1.0, sd=1.0, quality=0.95, notes=""):
        usual = {"model": "ct", "found": True, "cut_off": [], "volume_ml": 150, "notes": notes, "quality": quality}
        sizes = {"length_mm": 100 * length, "sd_intensity": 20 * sd}
        return [usual | sizes | {"organ": name, "label": 1} for name in ("left_kidney", "right_kidney", "spleen")]

    scans = {f"p{n}": rows() for n in range(20)} | {"fair": rows(quality=0.85), "slipped": rows()}
    scans |= {"stretched": rows(length=1.5), "noisy": rows(sd=3), "turned": rows(notes="The header is wrong.")}
    scan = phantom()[0]
    smooth = jump_of(scan)
    scan.voxels[5:9] = np.roll(scan.voxels[5:9], 9, axis=2)
    concerns = concerns_of(scans, {"p0": smooth, "slipped": jump_of(scan)})
    order = sorted(scans, key=lambda name: -gravity(concerns[name]))
    assert (set(order[:4]), order[4], concerns["p0"]) == ({"stretched", "noisy", "turned", "slipped"}, "fair", [])
