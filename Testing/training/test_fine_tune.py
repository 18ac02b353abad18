"""Fine-tuning from a batch's corrections, and what it keeps."""

import pytest
import torch

from OWTEngine import InputError, Review, segment_many
from OWTEngine.datasets.layouts import find_cases
from OWTEngine.training.cases import choose_organs, split_cases
from OWTEngine.training.data import make_sampler, prepare_split
from OWTEngine.training.fine_tune import start_from_model
from OWTEngine.training.keeping import starting_classes
from OWTEngine.training.keeping_loss import Keeping
from OWTEngine.training.preset import load_preset
from Testing.phantoms import write_phantoms
from Testing.released.relocate import STORED
from Testing.training.tiny import write_names

MODEL = STORED / "model"  # tiny, and knows phantoms
FIVE = ["liver", "right_kidney", "left_kidney", "spleen", "pancreas"]


def prepared(folder, tmp_path):
    preset = load_preset("fine-tune", [f"start='{MODEL}'", "schedule.validation=0"])
    cases, _ = split_cases([folder], [], preset)
    notes = []
    return *prepare_split(cases, [], choose_organs(preset, cases), tmp_path / "cache", notes.append), notes


def gradient(preset, split):
    """Its length, at the starting model."""
    method = Keeping(preset)
    start_from_model(method, preset)
    method.hold(starting_classes(preset))
    batch = make_sampler(split.training, preset)(0, range(4), torch.device("cpu"))
    sum(method.eval()(batch).values()).backward()
    return torch.nn.utils.get_total_norm([one.grad for one in method.network.parameters() if one.grad is not None])


def test_a_batch_teaches_what_was_corrected_in_its_accepted_cases(tmp_path):
    out = tmp_path / "batch"
    segment_many([write_phantoms(tmp_path / "scans", 3)], out, model=MODEL, extension=".seg.nrrd")
    with pytest.raises(InputError, match="is accepted"):
        prepared(out, tmp_path)
    review = Review(out)
    for number, verdict in enumerate(["accepted", "accepted", "rejected"]):
        review.judge(f"phantom{number}_image", verdict)
    preset, split, notes = prepared(out, tmp_path)
    assert (len(split.training), split.kept(preset)) == (2, FIVE)
    unedited = gradient(preset, split)

    labels = review.read("phantom0_image")[1].labels
    labels.voxels[:8][labels.voxels[:8] == 5] = 0
    review.save_mask("phantom0_image", labels)
    preset, split, notes = prepared(out, tmp_path)
    assert (list(preset.organs), split.kept(preset)) == (FIVE, FIVE[:4])
    assert "5 pancreas. It learns from your data: pancreas. It keeps the others." in notes[-1]
    assert unedited < 0.02 * gradient(preset, split)


def test_organs_that_the_data_does_not_label_are_kept_and_still_placed(tmp_path):
    folder = write_names(write_phantoms(tmp_path / "data", 1), {"gland": 5, "Kidney": [2, 3], "other": [1, 4]})
    preset = choose_organs(load_preset("fine-tune"), find_cases(folder))
    assert list(preset.organs)[:3] == ["liver", "kidneys", "spleen"]
    assert (list(preset.organs)[-2:], list(preset.nested)) == (["gland", "other"], ["liver_lesions"])
    assert len({value for values in preset.organs.values() for value in values} | {14}) == len(preset.organs) + 2

    segment_many([folder], tmp_path / "batch", "pancreas", MODEL)
    Review(tmp_path / "batch").judge("phantom0_image", "accepted")
    preset, split, _ = prepared(tmp_path / "batch", tmp_path)
    assert list(preset.organs) == FIVE
    assert (split.training[0].boxes[1:6] >= 0).all()
