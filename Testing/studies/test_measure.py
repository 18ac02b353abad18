"""``measure``, against SimpleITK's label statistics and against phantoms whose tissue is known."""

import csv
import json

import numpy as np
import pytest
import SimpleITK

from OWTEngine import Scan, load_tokens, measure, segment, segment_many
from OWTEngine.cli import main
from OWTEngine.inference.tissue import parenchyma
from OWTEngine.organs import Organ
from Testing.phantoms import phantom
from Testing.released.relocate import STORED
from Testing.scans.dicom_writer import write_series
from Testing.scans.samples import POSES
from Testing.search.archive import save

MODEL = STORED / "model"  # tiny, and knows phantoms


@pytest.mark.parametrize(("pose", "dtype"), [("axial", np.int16), ("oblique", np.int16), ("sagittal", np.float32)])
def test_measurements_equal_simpleitks(tmp_path, pose, dtype):
    scan, labels = phantom(1)
    voxels = scan.voxels + (np.random.default_rng(0).random(scan.voxels.shape) if dtype == np.float32 else 0)
    paths = save(Scan(voxels.astype(dtype), POSES[pose]), tmp_path / "a.nii"), tmp_path / "b.nii"
    save(Scan(labels.voxels, POSES[pose]), paths[1])
    image, mask = map(SimpleITK.ReadImage, paths)
    theirs = SimpleITK.LabelIntensityStatisticsImageFilter()
    theirs.ComputeFeretDiameterOn()
    theirs.Execute(mask, image)
    rows = [row for row in measure(*paths).measurements if row.found]
    assert [row.label for row in rows] == sorted(theirs.GetLabels())
    for row in rows:
        label = row.label
        assert row.volume_ml == pytest.approx(theirs.GetPhysicalSize(label) / 1000, abs=0.051)
        assert row.longest_axis_mm == pytest.approx(theirs.GetFeretDiameter(label), abs=0.051)
        assert row.centre_ras == pytest.approx(np.multiply(theirs.GetCentroid(label), (-1, -1, 1)), abs=0.051)
        assert row.mean_intensity == pytest.approx(theirs.GetMean(label), rel=1e-3)
        assert row.sd_intensity == pytest.approx(theirs.GetStandardDeviation(label), rel=1e-3)
        median = np.median(voxels[labels.voxels == label])  # ITK's is that of a histogram
        assert row.median_intensity == pytest.approx(median, rel=1e-3)


@pytest.mark.parametrize("tumour_radius", [0, 33])
def test_parenchyma_leaves_out_vessels_and_lesions_that_nobody_drew(tumour_radius):
    k, j, i = np.ogrid[-50:50:2.5, -50:50:1, -50:50:1]
    inside = k**2 + j**2 + i**2 < 48**2
    values = np.where(inside, 100.0, -100)
    values[inside & ((j % 20 - 10) ** 2 + (i % 20 - 10) ** 2 < 16)] = 190
    values[k**2 + (j - 8) ** 2 + i**2 < tumour_radius**2] = 60
    values += np.random.default_rng(0).normal(0, 20, values.shape)
    assert abs(values[inside].mean() - 98) > 2
    assert parenchyma(values, Scan(inside, np.diag([1, 1, 2.5, 1]))) == pytest.approx(100, abs=1)


def test_measure_gives_the_json_and_the_table_that_segment_does(tmp_path, capsys):
    write_series(phantom()[0], tmp_path / "QuixoteDulcinea_ct", SeriesDescription="=Venous")
    scan, mask, table = (str(tmp_path / name) for name in ("QuixoteDulcinea_ct", "a.rtstruct.dcm", "a.csv"))
    assert main(["segment", scan, "-o", mask, "--model", str(MODEL), "--json"]) == 0
    made = json.loads(capsys.readouterr().out)
    assert main(["measure", scan, mask, "-o", table, "--json"]) == 0
    measured = json.loads(capsys.readouterr().out)
    assert measured == made | {"model": None}
    liver, *_, spleen, _ = made["organs"]
    assert made["liver_less_spleen"] == pytest.approx(liver["median_intensity"] - spleen["median_intensity"], abs=2)
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {(row["scan"], row["date"], row["series_description"]) for row in rows} == {("ct", "2024-01-02", "'=Venous")}
    assert main(["measure", scan, mask]) == 0
    assert f"{liver['volume_ml']:g}" in capsys.readouterr().out
    assert main(["measure", scan, mask, "-o", mask]) == 2


def test_a_batch_leaves_the_patients_name_out_of_its_own(tmp_path):
    write_series(phantom()[0], tmp_path / "in/QUIXOTE^Dulcinea/venous")
    write_series(phantom(1)[0], tmp_path / "in/TCGA-BC-10", PatientName="TCGA-BC-10", PatientID="TCGA-BC-10")
    for done in (0, 2):
        batch = segment_many([tmp_path / "in"], tmp_path / "out", "liver", MODEL)
        assert ([row["scan"][:7] for row in batch.rows], batch.skipped) == (["venous_", "TCGA-BC"], done)
    assert not [path for path in (tmp_path / "out").rglob("*.*") if path.is_file() and b"QUIXOTE" in path.read_bytes()]


@pytest.mark.parametrize(("name", "folder"), [("Li^Wei", "LIWEI_liver"), ("王^伟", "王伟_liver")])
def test_a_short_name_is_left_out_too(tmp_path, name, folder):
    write_series(phantom()[0], tmp_path / "in" / folder, PatientName=name, SpecificCharacterSet="ISO_IR 192")
    assert segment_many([tmp_path / "in"], tmp_path / "out", "liver", MODEL).rows[0]["scan"][:6] == "liver_"


def test_lesions_are_listed_and_count_as_liver(tmp_path):
    scan, labels = phantom()
    whole = (labels.voxels == 1).sum() * labels.grid.voxel_ml
    labels.voxels[8:10, 24:28, 18:22] = 14
    result = measure(scan, save(labels, tmp_path / "a.nii"))
    assert result.measurements[0].volume_ml == pytest.approx(whole, abs=0.051)
    assert [lesion["volume_ml"] for lesion in result.lesions] == [3.1]
    assert result.lesion_percent["liver_lesions"] == pytest.approx(307.2 / whole, rel=0.01)


def test_a_kidney_tumour_counts_towards_the_kidney_that_it_touches(tmp_path):
    scan, labels = phantom()
    organs = [Organ("right_kidney", 1), Organ("left_kidney", 2), Organ("tumour", 3, ("right_kidney", "left_kidney"))]
    labels.voxels[:] = 0
    labels.voxels[2:6, 2:6, 2:30] = 1  # so long that the other kidney's middle is nearer to the tumour
    labels.voxels[2:6, 2:6, 30:32] = 3
    labels.voxels[2:6, 2:6, 34:44] = 2
    result = measure(scan, save(labels, tmp_path / "a.nii"), organs)
    volumes = [row.volume_ml / labels.grid.voxel_ml / 16 for row in result.measurements]
    assert volumes == pytest.approx([30, 10, 2], abs=0.1)
    assert result.lesion_percent == {"tumour": 5.0}


def test_encode_makes_tokens_from_a_mask_or_a_batch(tmp_path):
    scan, labels = phantom()
    path = save(scan, tmp_path / "p.nii")
    segment_many([path], tmp_path / "batch", model=MODEL)
    labels.voxels[:8] = 0
    for given in (save(labels, tmp_path / "batch/p_organs.nii.gz"), tmp_path / "batch"):
        assert (
            main(["encode", str(path), "-o", f"{tmp_path}/p.owt", "--labels", str(given), "--model", str(MODEL)]) == 0
        )
        liver = segment(load_tokens(tmp_path / "p.owt"), "liver", MODEL).mask.voxels
        assert liver[:8].sum() < 0.02 * liver.sum()
