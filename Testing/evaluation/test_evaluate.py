"""Evaluation of stand-in models whose right scores are known, and of the bundled one."""

import csv
import json
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

import OWTEngine
from OWTEngine.cli import main
from OWTEngine.errors import InputError
from OWTEngine.evaluation import outputs
from OWTEngine.evaluation.run import evaluate
from OWTEngine.evaluation.tables import comparison_tables
from OWTEngine.evaluation.targets import find_targets
from OWTEngine.inference import model as models
from OWTEngine.inference.folder import write_description
from OWTEngine.inference.layers import Layer
from OWTEngine.inference.paper import PaperCodec
from OWTEngine.organs import ORGANS, Organ
from OWTEngine.tokens.groups import TokenGroup
from Testing.datasets.data_sets import save, write_nnunet, write_pictures
from Testing.phantoms import phantom, write_phantoms

FIVE = ["liver", "right_kidney", "left_kidney", "spleen", "pancreas"]
SMALL = {"shape": (8, 48, 48), "spacing": (3.0, 4.0, 4.0)}
RANGES = {"liver": (85, 135), "kidney": (195, 270), "spleen": (135, 195), "pancreas": (20, 85)}


def find(name, image, window):
    """A phantom's organ by its Hounsfield units, or a picture's shape by its colour."""
    if image.ndim == 4:
        return image[["square", "bar"].index(name)] > 0.4
    low, high = RANGES["kidney" if "kidney" in name else name.split("_")[-1]]
    units, left = window[0] + image * (window[1] - window[0]), np.arange(image.shape[2]) >= 0.49 * image.shape[2]
    return (low < units) & (units <= high) & {"left": left, "right": ~left}.get(name.split("_")[0], True)


class Oracle(PaperCodec):
    """A codec whose tokens are the pixels. Its options spoil it in known ways."""

    def __init__(self, description):
        super().__init__(description)
        self.description, self.options = description, description.options

    def encode(self, image):
        box = tuple(slice(0, size) for size in image.shape[-3:])
        masks = {o.name: find(o.name, image, self.description.framing["window"]) for o in self.description.organs}
        masks = {name: mask for name, mask in masks.items() if mask.any() and name != self.options.get("misses")}
        masks["background"] = ~np.any(list(masks.values()), 0)
        image = image + self.options.get("offset", 0)
        return {name: TokenGroup.quantize(box, np.stack(np.broadcast_arrays(m, image))) for name, m in masks.items()}

    def decode(self, groups):
        if next(iter(groups.values())).levels.ndim == 5:
            picture = sum(group.values.prod(0) for group in groups.values())
            return [Layer(next(iter(groups.values())).box, picture, picture)]
        return [Layer(group.box, *group.values) for group in groups.values()]


class Baseline:
    def __init__(self, description):
        self.description = description

    def picture(self, image):
        return image

    def labels(self, image):
        return sum(o.label * find(o.name, image, self.description.framing["window"]) for o in self.description.organs)


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    monkeypatch.setitem(models.CODECS, "oracle", f"{__name__}.Oracle")
    monkeypatch.setattr(outputs, "Baseline", Baseline)


@pytest.fixture
def make(tmp_path):
    def make(
        name="exact", organs=FIVE, codec="oracle", window=(-125, 275), modality="CT", spacing=(3, 4, 4), **options
    ):
        folder = tmp_path / f"model{len(list(tmp_path.glob('model*')))}"
        folder.mkdir()
        framing = {"spacing": spacing, "window": window, "field": (32, 48) if modality == "RGB" else None}
        entries = {"name": name, "modality": modality, "organs": organs, "codec": codec, "options": options}
        thresholds = {"draw": 0.02, "direct": 0.4, "indirect": 0.15}
        rest = {"framing": framing, "thresholds": thresholds, "least_ml": {}, "unmeasured": [], "notice": ""}
        write_description(folder, entries | rest)
        return folder

    return make


@pytest.fixture
def data(tmp_path):
    return write_phantoms(tmp_path / "data", 1, **SMALL)


def score(models, data, **options):
    return evaluate(models, data, data.parent / "report", lpips_slices=0, **options)


def test_perfect_models_score_perfectly_whatever_their_window_and_groups(make, data):
    paper = make("wide", ["liver", "kidneys", "spleen", "pancreas"], window=(-1000, 1000))
    report = score([make(), paper], data)
    assert report["window"] == (-125, 275)
    for model in report["models"]:
        mean = model["mean"]
        assert mean["dice"] == mean["paper_dice"] == mean["surface_dice"] == mean["indirect_dice"] == 1
        assert mean["volume_error"] == mean["leakage"] == 0
        assert model["whole"]["rms"] < 0.1 and mean["alone_rms"] < 0.1
        assert model["whole"]["ssim"] > 0.9999 and mean["alone_l2"] < 1e-8 < 1e-4 < mean["black_l2"]
    assert report["models"][0]["organs"]["liver"]["marks"] == {"not measured": 1}  # only compact models are marked


def test_known_faults_get_their_known_scores(make, data):
    scan, labels = phantom(0, **SMALL)
    liver = labels.voxels == 1
    half = liver & (np.arange(8) < 4)[:, None, None]
    save(labels, data / "phantom0_label.nii.gz", labels.voxels * (half | ~liver))
    (model,) = score(make(offset=0.025, misses="left_kidney"), data)["models"]
    organs, right, left = model["organs"], (labels.voxels == 2).sum(), (labels.voxels == 3).sum()
    assert organs["liver"]["dice"] == pytest.approx(2 * half.sum() / (half.sum() + liver.sum()))
    assert organs["liver"]["volume_bias"] == pytest.approx(liver.sum() / half.sum() - 1)
    leaked = (scan.voxels[liver & ~half] + 135).sum() / (scan.voxels[half] + 125).sum()
    assert organs["liver"]["leakage"] == pytest.approx(leaked, rel=1e-3)
    assert [model["whole"]["rms"], organs["spleen"]["rms"]] == pytest.approx([10, 10], abs=0.01)
    assert organs["kidneys"]["dice"] == pytest.approx(2 * right / (2 * right + left))
    assert model["mean"]["dice"] == pytest.approx((organs["liver"]["dice"] + 3) / 5)
    assert model["mean"]["paper_dice"] == pytest.approx((organs["liver"]["dice"] + organs["kidneys"]["dice"] + 2) / 4)
    black = organs["left_kidney"]  # scores well on the paper's metrics, and is caught by the error inside
    assert black["alone_ssim"] == black["black_ssim"] > 0.99 and black["alone_rms"] > 340
    assert black["missed_in"] == ["phantom0"] and black["marks"] == {"not found": 1}


def test_names_decide_and_what_is_unlabelled_is_not_scored(make, tmp_path):
    data = write_nnunet(tmp_path / "data")
    (data / "dataset.json").write_text(json.dumps({"labels": {"spleen": 1, "Kidney": [2, 3], "Liver": 4}}))
    (model,) = score(make(spacing=(6, 4, 4)), data)["models"]
    assert [case["case"] for case in model["cases"]] == ["case_002"]
    assert {name: row["dice"] for name, row in model["organs"].items()} == {"liver": 1, "spleen": 1, "kidneys": 1}
    assert model["organs"]["kidneys"]["counted"] and model["mean"]["paper_organs"] == ["liver", "kidneys", "spleen"]


def test_an_empty_organ_is_listed_and_the_worst_case_is_named(make, tmp_path):
    data, labels = write_phantoms(tmp_path / "data", 2, **SMALL), phantom(1, **SMALL)[1]
    labels.voxels[labels.voxels == 4] = labels.voxels[4] = 0
    save(labels, data / "phantom1_label.nii.gz")
    (model,) = score(make(organs=["liver", "spleen"], codec="segmenter"), data)["models"]
    spleen = model["organs"]["spleen"]
    assert (spleen["dice"], spleen["cases"], spleen["found_unlabelled_in"]) == (1, 1, ["phantom1"])
    assert model["worst_case"]["case"] == "phantom1" and model["whole"] == {}


def test_a_segmenter_keeps_two_kidneys_that_lie_far_apart(make, tmp_path):
    data = write_phantoms(tmp_path / "data", 1, shape=(8, 48, 48), spacing=(3.0, 14.0, 14.0))
    (model,) = score(make(organs=["kidneys"], codec="segmenter", spacing=(3, 14, 14)), data)["models"]
    assert model["mean"]["dice"] == 1


def test_colour_pictures(make, tmp_path):
    data = write_pictures(tmp_path / "data", 1)
    kinds = [make(codec, ["square", "bar"], codec, None, "RGB") for codec in ("oracle", "mae", "segmenter")]
    tokens, mae, segmenter = score(kinds, data)["models"]
    assert min(tokens["mean"]["dice"], segmenter["mean"]["dice"]) > 0.99
    assert tokens["mean"]["indirect_dice"] > 0.9  # its low threshold takes in the blurred edge
    assert tokens["whole"]["l2"] == pytest.approx(mae["whole"]["l2"], rel=0.01) and mae["whole"]["l2"] < 2e-3
    assert "dice" not in mae["mean"] and mae["worst_case"]["case"] == "picture0"


def test_mr_is_scored_in_each_scans_own_window(make, tmp_path):
    for seed, gain in enumerate((1, 7)):
        scan, labels = phantom(seed, **SMALL)
        save(scan, tmp_path / "data" / f"{seed}_image.nii", (scan.voxels + 120).clip(0) * np.float32(gain))
        save(labels, tmp_path / "data" / f"{seed}_label.nii")
    report = score(make(codec="mae", window=None, modality="MR"), tmp_path / "data")
    (model,) = report["models"]
    assert report["window"] is None and model["whole"]["l2"] < 1e-8
    assert model["cases"][1]["window"][1] == pytest.approx(7 * model["cases"][0]["window"][1], rel=0.1)
    with pytest.raises(InputError, match="one modality"):
        score([make(), make(modality="MR")], tmp_path / "data")


def test_label_values_follow_the_training_preset_and_disagreement_is_refused(make, data):
    swapped = make(organs=["liver", "spleen"], codec="segmenter")
    (swapped / "preset.toml").write_text("[organs]\nliver = [4]\nspleen = [1]\n")
    assert "finds liver, spleen away from the labels" in score(swapped, data)["notes"][-1]
    with pytest.raises(InputError, match="number organs differently"):
        score([swapped, make()], data)
    assert score(swapped, data, labels={"Liver": [1]})["models"][0]["mean"]["dice"] == 1


def test_the_command_without_torch_writes_files_in_which_text_stays_text(make, data, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    for kind in ("image", "label"):
        (data / f"phantom0_{kind}.nii.gz").rename(data / f"=1+1 & é_{kind}.nii.gz")
    name, output = '"><script>alert(1)</script>', data.parent / "report"
    assert main(["evaluate", str(make(name, ["liver"])), str(make(codec="mae")), str(data), "-o", str(output)]) == 0
    printed = capsys.readouterr()
    assert "Dice 100.0" in printed.out and "LPIPS is left out, since torch" in printed.err
    report = json.loads((output / "report.json").read_text())
    assert report["lpips_slices_per_picture"] == 0 and "lpips" not in report["models"][0]["whole"]
    with (output / "cases.csv").open(encoding="utf-8-sig", newline="") as file:
        row = next(csv.DictReader(file))
    assert (row["model"], row["case"], row["organ"], row["dice"]) == (name, "'=1+1 & é", "liver", "1.0")
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((output / "report.html").read_text("utf-8"))
    assert name in texts and "=1+1 & é" in texts and "script" not in dict(tags)
    sources = [value for _, attributes in tags for key, value in attributes if key in ("src", "href")]
    assert len(sources) == 2 and all(source.startswith("data:image/jpeg") for source in sources)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--labels", "liver:1"], "Cannot read the labels"),
        (["--labels", "heart=1"], "labels heart, but none of liver"),
        (["--window", "200", "-100"], "lower value first"),
        (["--tolerance", "nan"], "Give 0 or more"),
    ],
)
def test_bad_input_leaves_no_report(make, data, capsys, options, cause):
    assert main(["evaluate", str(make()), str(data), "-o", str(data.parent / "report"), *options]) == 2
    assert cause in capsys.readouterr().err and not (data.parent / "report").exists()


def test_the_bundled_model_is_scored_on_the_masks_that_segment_writes(chest, chest_case, tmp_path):
    result = OWTEngine.segment(chest_case)
    save(chest, tmp_path / "data" / "chest_image.nii")
    save(result.mask, tmp_path / "data" / "chest_label.nii", result.mask.voxels * np.isin(result.mask.voxels, [1, 4]))
    (model,) = score("ct", tmp_path / "data")["models"]
    assert list(model["organs"]) == ["liver", "spleen"] and model["mean"]["dice"] > 0.999
    assert model["organs"]["liver"]["quality"] == pytest.approx(result.measurements[0].quality, abs=0.002)


def test_labelled_lesions_count_as_liver_and_are_scored_beside_it(chest, chest_case, tmp_path, monkeypatch):
    liver = OWTEngine.segment(chest_case, "liver").mask
    labels = liver.voxels.copy()
    labels[9:11][labels[9:11] > 0] = 14
    outlined = OWTEngine.open_case(chest, labels=OWTEngine.Scan(labels, chest.affine))
    monkeypatch.setattr(outputs, "open_case", lambda scan, model: outlined)
    save(chest, tmp_path / "data" / "chest_image.nii")
    save(liver, tmp_path / "data" / "chest_label.nii", labels)
    (model,) = score("ct", tmp_path / "data")["models"]
    whole, lesions = model["organs"]["liver"], model["organs"]["liver_lesions"]
    assert whole["dice"] > 0.97 and abs(whole["volume_bias"]) < 0.02
    assert lesions["dice"] > 0.9 and model["mean"]["dice"] == whole["dice"]


def test_a_model_of_all_organs_is_scored_on_the_few_that_data_without_names_labels(make, data, monkeypatch):
    names = [organ.name for organ in ORGANS if not organ.facts.part_of]
    nowhere = dict.fromkeys((name.split("_")[-1] for name in names[4:]), (0, 0))
    for name, units in (nowhere | {"aorta": RANGES["pancreas"]}).items():
        monkeypatch.setitem(RANGES, name, units)
    labels = phantom(0, **SMALL)[1]
    labels.voxels[labels.voxels == 5] = 0
    labels.voxels[4][labels.voxels[4] == 1] = 14  # a lesion, which is part of the liver
    save(labels, data / "phantom0_label.nii.gz")
    report = score(make(organs=names), data)
    (model,) = report["models"]
    assert {name: row["dice"] for name, row in model["organs"].items()} == dict.fromkeys([*FIVE[:4], "kidneys"], 1)
    assert model["mean"]["dice"] == 1 and model["cases"][0]["organs"]["aorta"]["found"]
    assert "no case labels pancreas, aorta, gallbladder" in " ".join(report["notes"])


def test_an_organ_is_scored_with_its_lesions_and_they_alone():
    liver, lesions = Organ("liver", 1), Organ("liver_lesions", 2)
    targets = find_targets([liver, lesions], {"Liver": [5], "Liver tumour": [6]})
    assert [(target.name, target.organs, target.values) for target in targets] == [
        ("liver", (liver, lesions), [5, 6]),
        ("liver_lesions", (lesions,), [6]),
    ]


def test_means_over_different_organs_have_no_best(make, data):
    def best_cells(*models):
        tables = comparison_tables(score(list(models), data)["models"], "HU")
        return {name: sum(cell.best for row in tables[name].rows.values() for cell in row) for name in tables}

    assert best_cells(make("a", ["liver"]), make("b", ["liver"]))["masks"] > 0
    marked = best_cells(make("a", ["liver"]), make("b", ["liver", "spleen"], misses="spleen"))
    assert marked["masks"] == marked["alone"] == 0 < marked["dice"]
