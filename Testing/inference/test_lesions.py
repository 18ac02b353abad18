"""Lesion groups. A stand-in finds what is very dark, so that these tests do not hang on the network's weights."""

import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK
from scipy import ndimage

from OWTEngine import (
    InputError,
    Review,
    Scan,
    load_tokens,
    open_case,
    read_scan,
    reconstruct,
    save_tokens,
    segment,
    segment_many,
)
from OWTEngine.cli import main
from OWTEngine.evaluation.metrics import dice
from OWTEngine.inference import collecting
from OWTEngine.inference.case import Case
from OWTEngine.inference.framed import _filled
from OWTEngine.inference.lesions import axial_diameter_mm
from OWTEngine.inference.model import Model
from OWTEngine.inference.runtime import Graphs
from OWTEngine.inference.separating import Separation
from OWTEngine.organs import Organ
from OWTEngine.scans.fields import Field
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid
from OWTEngine.scans.write import write_mask
from OWTEngine.studies.labels import open_labelled
from Testing.datasets.data_sets import save

LIVER, LESION, FLOOR = 1, 14, -125
DARK_HU = -20
SHAPE = (32, 192, 224)
DIAMETERS_MM = (36, 20)


def dark_parts(image, host, description, graphs):
    deep = ndimage.binary_erosion(host > 0.5, np.ones((3, 5, 5)))  # the dome is dark with lung
    level = np.median(image[host > 0.5])
    dark = ndimage.binary_opening(deep & (image < (level + (DARK_HU - FLOOR) / 400) / 2), np.ones((1, 3, 3)))
    return Separation(dict.fromkeys(description.lesions, dark.astype(np.float32)), np.full_like(image, level))


@pytest.fixture(scope="module", autouse=True)
def stand_in():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collecting, "separate", dark_parts)
        yield


@pytest.fixture(scope="module")
def clean(chest):
    """The upper abdomen, with finer pixels than the model's, and grain."""
    grid = Grid(SHAPE, chest.affine @ [[0.5, 0, 0, 8], [0, 0.5, 0, 20], [0, 0, 0.3, 3], [0, 0, 0, 1]])
    voxels = resample(chest, grid) + np.random.default_rng(0).normal(0, 10, SHAPE)
    return Scan(voxels.astype(np.int16), grid.affine, "CT")


@pytest.fixture(scope="module")
def balls(clean):
    """Numbered by size, each where the liver is thickest."""
    free = segment(clean, "liver").mask.voxels > 0
    free[[0, -1]] = False
    numbers = np.zeros(free.shape, np.uint8)
    for number, diameter in enumerate(DIAMETERS_MM, 1):
        depth = ndimage.distance_transform_edt(free[:, ::2, ::2], clean.grid.spacing * (1, 2, 2))
        centre = np.multiply(np.unravel_index(depth.argmax(), depth.shape), (1, 2, 2))
        axes = zip(np.indices(SHAPE, sparse=True), centre, clean.grid.spacing, strict=True)
        distance = np.sqrt(sum(((index - middle) * mm) ** 2 for index, middle, mm in axes))
        numbers[distance < diameter / 2] = number
        free &= distance > diameter / 2 + 2
    return numbers


@pytest.fixture(scope="module")
def scan(clean, balls):
    grain = np.random.default_rng(1).normal(0, 10, balls.shape)
    return replace(clean, voxels=np.where(balls, DARK_HU + grain, clean.voxels).astype(np.int16))


@pytest.fixture(scope="module")
def case(scan):
    return open_case(scan)


@pytest.fixture(scope="module")
def stored(case, tmp_path_factory):
    path = tmp_path_factory.mktemp("lesions") / "case.owt"
    save_tokens(case.tokens, path)
    return path


@pytest.fixture(scope="module")
def liver(case):
    return segment(case, "liver").mask.voxels > 0


def lesions_of(case):
    return segment(case, "liver_lesions").lesions


def rms(picture, scan, where):
    return np.sqrt(np.mean((picture.voxels[where] - scan.voxels[where].clip(FLOOR, 275).astype(float)) ** 2))


@pytest.mark.parametrize("organs", [None, "all", "liver"])
def test_a_lesion_is_never_hidden_and_the_picture_is_as_sharp_as_the_scan(scan, stored, liver, balls, organs):
    picture = reconstruct(stored, organs)
    assert rms(picture, scan, liver) < 3
    assert rms(picture, scan, balls > 0) < 3


def test_tokens_without_detail_keep_the_lesions_too(case, balls):
    picture = reconstruct(replace(case.tokens, details={}), "liver").voxels
    assert picture[balls == 1].mean() == pytest.approx(DARK_HU, abs=12)


def test_without_its_lesions_the_liver_is_healed_and_otherwise_the_same(scan, clean, stored, liver, balls):
    picture = reconstruct(stored, without="liver_lesions")
    contrast = clean.voxels[balls > 0].mean() - DARK_HU
    assert abs(picture.voxels[balls > 0].mean() - clean.voxels[balls > 0].mean()) < 0.15 * contrast
    assert rms(picture, scan, liver & ~ndimage.binary_dilation(balls, np.ones((3, 3, 3)), iterations=4)) < 2


def test_lesions_draw_themselves_alone(scan, stored, balls):
    picture = reconstruct(stored, "liver_lesions")
    drawn = picture.voxels > FLOOR
    assert dice(drawn, balls > 0) > 0.9
    assert rms(picture, scan, drawn) < 6


def test_leaving_out_an_organ_leaves_out_its_lesions(case, balls):
    assert (reconstruct(case, "liver,spleen", without="liver").voxels[balls > 0] == FLOOR).all()
    with pytest.raises(InputError, match="nothing to draw"):
        reconstruct(case, "liver", without="liver")


def test_masks_are_the_same_whether_or_not_lesions_were_sought(scan, stored, monkeypatch):
    loaded = []
    load = Graphs.load
    monkeypatch.setattr(Graphs, "load", lambda self, name: loaded.append(name) or load(self, name))
    monkeypatch.setattr(collecting, "separate", None)
    plain = segment(scan)
    assert "encoder" in loaded
    assert "lesions" not in loaded
    assert plain.lesions is None
    np.testing.assert_array_equal(segment(stored, "all").mask.voxels, plain.mask.voxels)


@pytest.mark.parametrize("method", ["direct", "indirect"])
def test_label_14_is_written_only_when_named_and_the_liver_stays_whole(case, balls, method):
    whole = segment(case, "liver", mask=method)
    both = segment(case, "liver,liver_lesions", mask=method)
    assert (whole.mask.voxels[balls > 0] == LIVER).all()
    assert dice(both.mask.voxels == LESION, balls > 0) > 0.9
    np.testing.assert_array_equal(both.mask.voxels > 0, whole.mask.voxels > 0)
    assert both.measurements[0] == whole.measurements[0]
    alone = segment(case, "liver_lesions", mask=method)
    np.testing.assert_array_equal(alone.mask.voxels, np.where(both.mask.voxels == LESION, LESION, 0))
    percent = 100 * both.measurements[1].volume_ml / both.measurements[0].volume_ml
    assert alone.lesion_percent == both.lesion_percent == {"liver_lesions": pytest.approx(percent, rel=0.01)}


def test_each_lesion_is_measured_alike_from_the_scan_and_from_tokens(scan, case, stored, balls):
    lesions = lesions_of(case)
    assert [one.diameter_mm for one in lesions] == pytest.approx(DIAMETERS_MM, abs=2)
    for number, (one, other) in enumerate(zip(lesions, lesions_of(open_case(stored)), strict=True), 1):
        assert one.result.centre_ras == pytest.approx(scan.grid.to_ras(np.argwhere(balls == number).mean(0)), abs=1)
        assert one.result.volume_ml == pytest.approx(np.pi / 6000 * DIAMETERS_MM[number - 1] ** 3, rel=0.15)
        assert one.mean_intensity == pytest.approx(scan.voxels[one.result.box][one.result.mask.voxels].mean(), abs=0.01)
        assert other.row() == one.row() | {"mean_intensity": pytest.approx(one.mean_intensity, abs=1)}


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_the_diameter_is_the_longest_in_an_axial_plane(order):
    k, j, i = np.ogrid[-40:41, -40:41, -40:41]
    across, along = (0.7 * j + i) / 2**0.5, (0.7 * j - i) / 2**0.5
    inside = (along / 20) ** 2 + (across / 8) ** 2 + (2 * k / 60) ** 2 < 1
    affine = np.eye(4)
    affine[:3, 2::-1] = np.array([[0, 0, 1], [0, 0.7, 0], [2, 0, 0]])[:, order]
    assert axial_diameter_mm(Scan(inside.transpose(order), affine)) == pytest.approx(40, abs=0.7)


def test_tokens_tell_none_found_from_not_looked_for(clean, tmp_path):
    for lesions in (True, False):
        save_tokens(open_case(clean, background=False, lesions=lesions).tokens, tmp_path / f"{lesions}.owt")
        assert load_tokens(tmp_path / f"{lesions}.owt").looked_for("liver_lesions") == lesions
    result = segment(tmp_path / "True.owt", "liver_lesions")
    assert result.lesions == []
    assert result.measurements[0].reason == "no candidates"
    assert result.lesion_notice
    assert result.lesion_notice in result.notes
    with pytest.raises(InputError, match="without looking for liver lesions"):
        segment(tmp_path / "False.owt", "liver_lesions")
    with pytest.raises(InputError, match="without looking for liver lesions"):
        reconstruct(tmp_path / "False.owt", "liver", without="liver_lesions")


def test_a_group_with_two_hosts_is_drawn_only_in_those_that_are_kept(case, scan, balls):
    model = Model(replace(case.model.description, nested={"liver_lesions": ["liver", "spleen"]}))
    both = Case(model, case.tokens, scan)
    assert (reconstruct(both, "spleen").voxels[balls > 0] == FLOOR).all()
    assert np.median(reconstruct(both, "spleen,liver_lesions").voxels[balls == 1]) == pytest.approx(DARK_HU, abs=3)
    assert rms(reconstruct(both, "liver"), scan, balls > 0) < 3


def test_a_layered_file_has_each_tumour_in_its_own_kidney(tmp_path):
    right, left = Organ("right_kidney", 1), Organ("left_kidney", 2)
    tumours = Organ("kidney_tumour", 3, (right.name, left.name))
    kidneys = np.zeros((6, 10, 20), np.uint8)
    kidneys[1:5, 1:9, 1:9] = right.label
    kidneys[1:5, 1:9, 11:19] = left.label
    flat = kidneys.copy()
    flat[2:4, 1:4, [*range(1, 4), *range(14, 17)]] = tumours.label
    for organs in ([right, left, tumours], [left, tumours]):
        mask = Scan(flat * np.isin(flat, [organ.label for organ in organs]), np.eye(4))
        write_mask(mask, tmp_path / "mask.seg.nrrd", organs)
        whole, parts = np.moveaxis(SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(tmp_path / "mask.seg.nrrd")), 3, 0)
        np.testing.assert_array_equal(whole, kidneys * np.isin(kidneys, [organ.label for organ in organs]))
        np.testing.assert_array_equal(parts > 0, flat == tumours.label)


def test_a_speck_is_no_candidate(scan, monkeypatch):
    def with_speck(image, host, description, graphs):
        separation = dark_parts(image, host, description, graphs)
        for share in separation.shares.values():
            k, j, i = np.argwhere(share)[0]
            share[k, j - 4, i] = 1
        return separation

    monkeypatch.setattr(collecting, "separate", with_speck)
    assert len(lesions_of(open_case(scan, background=False))) == len(DIAMETERS_MM)


def test_a_users_lesions_replace_the_networks(case, scan, clean, liver, balls):
    (group,) = case.model.description.lesions
    corrected = case.with_outline(group, Scan(balls == 2, scan.affine))
    from_labels = open_case(scan, labels=Scan(np.where(balls == 2, LESION, liver).astype(np.uint8), scan.affine))
    for one in (corrected, from_labels):
        result = segment(one, "liver,liver_lesions")
        assert dice(result.mask.voxels == LESION, balls == 2) > 0.9
        assert dice(result.mask.voxels > 0, liver) > 0.99
        assert result.measurements[1].mark == "edited"
        healed = reconstruct(one, "liver", without="liver_lesions")
        assert rms(healed, scan, balls == 1) < 3
        assert healed.voxels[balls == 2].mean() == pytest.approx(clean.voxels[balls == 2].mean(), abs=20)
    assert lesions_of(corrected.with_outline(group, Scan(balls == 9, scan.affine))) == []


@pytest.mark.parametrize("extension", [".seg.nrrd", ".mha"])  # one names its segments, and one cannot
def test_lesions_that_were_erased_in_a_batch_stay_erased(scan, tmp_path, extension):
    save(scan, path := tmp_path / "ct.nii")
    segment_many([path], tmp_path / "batch", "liver,liver_lesions", extension=extension)
    review = Review(tmp_path / "batch")
    labels = review.read("ct")[1].labels
    labels.voxels[labels.voxels == LESION] = LIVER
    review.save_mask("ct", labels)
    assert lesions_of(open_labelled(path, tmp_path / "batch", background=False)) == []
    save(labels, unnamed := tmp_path / "mask.nii")  # says nothing of lesions
    assert len(lesions_of(open_labelled(path, unnamed, background=False))) == len(DIAMETERS_MM)


def test_lesions_follow_the_livers_outline(case, scan, liver, balls):
    cut = liver & ~ndimage.binary_dilation(balls == 1, iterations=2)
    (left,) = lesions_of(case.with_outline(case.model.description.organs[0], Scan(cut, scan.affine)))
    assert left.diameter_mm == pytest.approx(DIAMETERS_MM[1], abs=2)


def test_an_organ_takes_in_a_hole_unless_it_is_another_organs():
    box = (slice(0, 9), slice(0, 12), slice(0, 20))
    host, vein = np.zeros((2, 9, 12, 20), np.float32)
    host[1:-1, 1:-1, 1:-1] = 1
    host[4, 5, [4, 14]] = 0
    host[4, :5, 9] = 0  # a notch
    vein[4, 5, 14] = 1
    filled = _filled(Field(box, host), [Field(box, vein)])
    assert np.argwhere(filled.values != host).tolist() == [[4, 5, 4]]


def test_commands(stored, scan, balls, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(scan, tmp_path / "ct.nii.gz")
    named = ["--organs", "liver,liver_lesions"]
    assert main(["segment", "ct.nii.gz", "-o", "m.nii.gz", *named, "--json", "--probabilities", "p.nii.gz"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert [one["diameter_mm"] for one in printed["lesions"]] == pytest.approx(DIAMETERS_MM, abs=2)
    mask = read_scan("m.nii.gz").voxels
    liver, lesions = nibabel.load("p.nii.gz").get_fdata(dtype=np.float32).T
    assert liver.max() == pytest.approx(1, abs=0.02)
    assert dice(liver > 0.5, mask > 0) > 0.9999
    assert dice(lesions > 0.5, mask == LESION) > 0.9999

    assert main(["segment", str(stored), "-o", "m.csv", *named]) == 0
    table = capsys.readouterr().out
    assert "% of the organ" in table
    assert "candidate 2" in table

    assert main(["reconstruct", str(stored), "-o", "r.nii", "--organs", "liver", "--without", "liver_lesions"]) == 0
    assert "the model's guess" in capsys.readouterr().err
    assert read_scan("r.nii").voxels[balls > 0].mean() > DARK_HU + 40
