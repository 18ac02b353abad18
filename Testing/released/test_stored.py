"""What users stored with release 0.1.0 opens whole, and gives the values that the release recorded."""

import csv
import shutil

import numpy as np
import pytest

import OWTEngine
from OWTEngine.cli import main
from OWTEngine.evaluation.metrics import dice
from OWTEngine.inference.folder import BUNDLED, describe
from OWTEngine.tokens.file import load_tokens
from Testing.released.relocate import ARRAYS, STORED, VALUES

QUERY = STORED / "query/phantom40_image.nii.gz"
CASES = VALUES["library"]["cases"]
# Processors round differently. In decoding that moves a few voxels; the 8-bit encoder moves a few more.
DECODED_DICE = 0.995
ENCODED_DICE = 0.97
# Today's augmentation may draw other samples for the last steps than the release did.
TRAINED_DICE = 0.9


def volumes(result):
    return {one.organ: one.volume_ml for one in result.measurements if one.found}


def assert_same_mask(mask, recorded, least_dice):
    labels = np.unique(recorded)
    assert len(labels) == 6  # so that two empty masks do not pass
    assert np.array_equal(np.unique(mask), labels)
    assert min(dice(mask == label, recorded == label) for label in labels) >= least_dice


def assert_same_picture(picture, recorded, share=0.999):
    assert np.ptp(recorded) > 100
    assert np.mean(np.abs(picture.astype(float) - recorded) <= 1) >= share


def read_rows(batch):
    with (batch / "measurements.csv").open(encoding="utf-8-sig", newline="") as file:
        return {(row["scan"], row["organ"]): row for row in csv.DictReader(file)}


@pytest.mark.parametrize("name", ["ct", "mr"])
def test_a_token_file_decodes_as_it_did(name):
    """No model is named: the decoder must be found among the bundled or the retired ones."""
    case = OWTEngine.open_case(STORED / f"{name}.owt")
    result = OWTEngine.segment(case)
    assert_same_mask(result.mask.voxels, ARRAYS[f"{name}_mask"], DECODED_DICE)
    assert np.allclose(result.mask.affine, ARRAYS[f"{name}_affine"])
    assert volumes(result) == pytest.approx(VALUES["tokens"][name], rel=0.01)
    assert_same_picture(OWTEngine.reconstruct(case).voxels, ARRAYS[f"{name}_all"])
    assert_same_picture(OWTEngine.reconstruct(case, "liver").voxels, ARRAYS[f"{name}_liver"])


def test_a_token_file_opens_from_the_command_line(tmp_path):
    assert main(["segment", str(STORED / "ct.owt"), "-o", str(tmp_path / "mask.nii.gz")]) == 0
    assert_same_mask(OWTEngine.read_scan(tmp_path / "mask.nii.gz").voxels, ARRAYS["ct_mask"], DECODED_DICE)


def released_hashes():
    lines = (BUNDLED / "released.txt").read_text().splitlines()
    return {line.split()[0] for line in lines if not line.startswith("#")}


def test_every_released_model_still_decodes():
    """So a release that lists new weights must also store a token file that they wrote."""
    stored = {load_tokens(path).model: path for path in STORED.glob("*.owt")}
    assert stored.keys() == released_hashes()
    for path in stored.values():
        assert volumes(OWTEngine.segment(path))["liver"] > 100


def test_only_released_decoders_are_kept_as_retired():
    retired = {describe(folder).hash for folder in (BUNDLED / "retired").iterdir()}
    assert retired
    assert retired <= released_hashes()


def test_a_library_keeps_its_cases_and_notes(stored):
    library = OWTEngine.Library(stored / "library")
    listed = [(entry.id, entry.path, entry.note, entry.missing) for entry in library.entries()]
    assert listed == [(case["id"], stored / case["path"], case["note"], False) for case in CASES]
    for case in CASES:
        opened = library.open(case["id"])
        assert np.array_equal(opened.scan.voxels, OWTEngine.read_scan(stored / case["path"]).voxels)
        assert volumes(OWTEngine.segment(opened)) == pytest.approx(case["volume_ml"], rel=0.01)


@pytest.mark.parametrize("archive", ["in place", "gone"])
def test_a_library_ranks_as_it_did(stored, archive):
    if archive == "gone":
        shutil.rmtree(stored / "archive")
    library = OWTEngine.Library(stored / "library")
    query = library.encode(QUERY)
    notes = {case["id"]: case["note"] for case in CASES}
    for organs, recorded in VALUES["library"]["searches"].items():
        matches = library.search(query, organs, by="shape")  # the release's distance was mostly that
        recorded_distances = {one["id"]: one["distance"] for one in recorded}
        pairs = [(match.distance, recorded_distances[match.entry.id]) for match in matches]
        assert pairs[0][1] < recorded[0]["distance"] + 0.02  # two of the cases are all but the same
        assert np.corrcoef(np.transpose(pairs))[0, 1] > 0.9
        assert {match.entry.id: match.entry.note for match in matches} == notes


def test_a_library_knows_its_archive_and_takes_new_scans(stored):
    report = OWTEngine.index(stored / "library", [stored / "archive", QUERY])
    assert (report.unchanged, report.added, report.duplicates, report.failures) == (len(CASES), 1, 0, {})
    notes = [entry.note for entry in OWTEngine.Library(stored / "library").entries()]
    assert notes == [*(case["note"] for case in CASES), ""]


def test_a_model_folder_segments_and_draws_as_it_did():
    case = OWTEngine.open_case(QUERY, STORED / "model")
    result = OWTEngine.segment(case)
    assert_same_mask(result.mask.voxels, ARRAYS["model_mask"], ENCODED_DICE)
    assert volumes(result) == pytest.approx(VALUES["model"], rel=0.03)
    assert_same_picture(case.picture(case.groups, sharp=False).voxels, ARRAYS["model_all"], share=0.97)


def test_a_model_folder_can_be_fine_tuned(stored):
    """Two steps teach nothing, so the new model finds the organs only if it has the old one's weights."""
    from OWTEngine.training.preset import load_preset
    from OWTEngine.training.run import train

    changes = [f"start='{stored / 'model'}'", "schedule.steps=2", "schedule.rate_factor=0.01"]
    model = train([stored / "data"], stored / "tuned", load_preset("fine-tune", changes))
    assert_same_mask(OWTEngine.segment(QUERY, model=model).mask.voxels, ARRAYS["model_mask"], TRAINED_DICE)


@pytest.mark.parametrize("preset", ["model/preset.toml", None])
def test_a_checkpoint_carries_on_with_its_preset(stored, capsys, preset):
    """Also under the default preset, which has changed since."""
    from OWTEngine.training.run import train

    model = train([stored / "data"], stored / "run", stored / preset if preset else "compact-ct")
    assert f"Carrying on after step {VALUES['stopped_after']}." in capsys.readouterr().err
    assert_same_mask(OWTEngine.segment(QUERY, model=model).mask.voxels, ARRAYS["model_mask"], TRAINED_DICE)


def test_a_batch_carries_on(stored):
    """Finished masks stay as they are, and one that was deleted comes out as before."""
    batch = stored / "batch"
    (batch / "usual_organs.nii.gz").unlink()
    dates = {mask: mask.stat().st_mtime_ns for mask in batch.glob("*.nii.gz")}
    assert not OWTEngine.segment_many([stored / "archive"], batch, model=stored / "model").failures

    assert len(dates) == len(CASES) - 1
    assert {mask: mask.stat().st_mtime_ns for mask in dates} == dates
    new, old = (OWTEngine.read_scan(folder / "batch/usual_organs.nii.gz").voxels for folder in (stored, STORED))
    assert_same_mask(new, old, ENCODED_DICE)
    rows = read_rows(batch)
    recorded = read_rows(STORED / "batch")
    assert rows.keys() == recorded.keys()
    for key, row in recorded.items():
        assert float(rows[key]["volume_ml"]) == pytest.approx(float(row["volume_ml"]), rel=0.03)


def test_a_batch_keeps_its_rows_and_an_edited_mask_when_a_scan_joins(stored):
    batch = stored / "batch"
    edited = (batch / "small_organs.nii.gz").read_bytes()
    (batch / "large_organs.nii.gz").write_bytes(edited)
    OWTEngine.segment_many([QUERY, stored / "archive/large.nii.gz"], batch, model=stored / "model", threshold=0.6)

    assert (batch / "large_organs.nii.gz").read_bytes() == edited
    rows = read_rows(batch)
    assert ("phantom40_image", "liver") in rows
    for (scan, organ), row in read_rows(STORED / "batch").items():
        if scan != "large":
            assert row.items() <= rows[scan, organ].items()


def test_a_batch_of_the_bundled_model_can_be_run_again(stored):
    """With other weights the mask is made anew, and must be known as the batch's own to be replaced."""
    batch = stored / "batch-bundled"
    assert not OWTEngine.segment_many([stored / "archive/usual.nii.gz"], batch).failures
    assert read_rows(batch).keys() >= read_rows(STORED / "batch-bundled").keys()
