from collections import Counter
from dataclasses import replace
from itertools import product
from math import comb

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from OWTEngine.errors import InputError
from OWTEngine.inference.slabs import split_slabs
from OWTEngine.training.cases import choose_organs, split_cases
from OWTEngine.training.data import make_sampler, prepare_split
from OWTEngine.training.preset import Augmentation
from OWTEngine.training.samples import select_groups
from Testing.phantoms import write_phantoms
from Testing.training.tiny import RENAMED, tiny, write_names

CPU, PLAIN = torch.device("cpu"), Augmentation()


def prepare(data, cache, preset):
    return prepare_split(*split_cases([data], [], preset), preset, cache, print)


def test_selection_draws_how_many_groups_and_then_which():
    random, draws = np.random.default_rng(0), 100000
    seen = Counter(tuple(select_groups(5, random).tolist()) for _ in range(draws))
    subsets = [subset for subset in product([False, True], repeat=5) if any(subset)]
    assert set(seen) == set(subsets)
    assert chisquare([seen[s] for s in subsets], [draws / 5 / comb(5, sum(s)) for s in subsets]).pvalue > 0.01


@pytest.mark.parametrize("name", ["compact-ct", "unet"])
def test_a_sample_is_the_same_in_any_company(name, phantom_data, tmp_path):
    preset, split = prepare(phantom_data, tmp_path, tiny(name, "schedule.batch=4"))
    sampler = make_sampler(split.training, preset)
    whole, part = sampler(3, range(4), CPU), sampler(3, [2], CPU)
    for all_rows, row in zip(whole[:4], part[:4], strict=True):
        torch.testing.assert_close(all_rows[2:3], row)
    assert not torch.equal(whole.image, sampler(4, range(4), CPU).image)


def test_an_epoch_holds_each_slab_once_round_the_organs(phantom_data, tmp_path):
    preset, split = prepare(phantom_data, tmp_path, tiny("paper-4slice", "data.slices=12", "schedule.batch=9"))
    case = split.training[0]
    sampler, ends = make_sampler([case], preset), case.boxes[1:, :, 0]
    padded = np.pad(case.arrays()[0].astype(np.float32), ((12, 12), (0, 0), (0, 0)))
    first = 12 + (ends.min() + ends.max() + 1) // 2 - 6
    expected = sorted(padded[start : start + 4].tobytes() for start in range(first, first + 9))
    epochs = [[slab.numpy().tobytes() for slab in sampler(step, range(9), CPU).image] for step in range(2)]
    assert len(sampler) == 9
    assert sorted(epochs[0]) == sorted(epochs[1]) == expected
    assert epochs[0] != epochs[1]


def test_a_slice_has_the_context_that_it_has_in_use(phantom_data, tmp_path):
    plain = (f"augmentation.{key}=0" for key in ("turn", "zoom", "elastic", "intensity", "enhancement"))
    preset = tiny("paper-small", "data.slices=0", "data.context=2", "data.focus={liver=2}", *plain)
    preset, split = prepare(phantom_data, tmp_path, preset)
    case = split.training[0]
    sampler = make_sampler([case], preset)
    low, high = case.boxes[1, :, 0]
    used = [slab.tobytes() for slab in split_slabs(case.arrays()[0], 1, 2)]
    drawn = [slab.numpy().tobytes() for slab in sampler(0, range(len(sampler)), CPU).image]
    assert sorted(drawn) == sorted(used + used[low : high + 1])


def test_labels_turn_and_zoom_with_the_slice(phantom_data, tmp_path):
    changes = "framing.spacing=[6, 4, 4]", "framing.field=[64, 96]", "augmentation.turn=90", "augmentation.intensity=0"
    preset, split = prepare(phantom_data, tmp_path, tiny("unet", *changes, "framing.window=[-125, 275]"))
    batch = make_sampler(split.training, preset)(0, range(32), CPU)
    assert batch.image[:, 0][batch.classes == 1].median() == pytest.approx((110 + 125) / 400, abs=0.03)
    assert batch.image[:, 0][batch.classes == 2].median() == pytest.approx((230 + 125) / 400, abs=0.03)
    assert torch.nonzero(batch.classes == 1)[:, 2].float().std() > 7  # 4 without turning


def test_smaller_shares_are_nested_and_hold_out_the_same_cases(tmp_path):
    write_phantoms(tmp_path, 12, shape=(2, 4, 4))
    presets = [tiny("paper-2d", f"data.share={share}", "schedule.validation=0.16") for share in (0.2, 0.6, 1)]
    splits = [[{case.name for case in part} for part in split_cases([tmp_path], [], preset)] for preset in presets]
    (few, held), (some, held_too), (many, _) = splits
    assert [len(few), len(some), len(many), len(held)] == [2, 6, 10, 2]
    assert few < some < many
    assert held == held_too
    assert not held & many


def test_organs_default_to_those_that_the_data_names(tmp_path):
    preset, data = tiny("compact-ct", "organs={}"), write_phantoms(tmp_path, 1)
    with pytest.raises(InputError, match="names any organ"):
        choose_organs(preset, split_cases([data], [], preset)[0])
    chosen = choose_organs(preset, split_cases([write_names(data, RENAMED)], [], preset)[0])
    assert chosen.organs == {"new_organ": [4], "liver": [1], "right_kidney": [2], "left_kidney": [3], "pancreas": [5]}
    assert chosen.extra_labels == {}


def test_an_organ_that_no_case_labels_gets_no_group(phantom_data, tmp_path, capsys):
    preset, split = prepare(phantom_data, tmp_path, tiny("paper-2d", "organs={lung=9, liver=1}"))
    assert preset.classes == ["background", "liver"]
    assert split.training[0].arrays()[1].max() == 1
    assert "No training case labels lung" in capsys.readouterr().out


def test_patches_lie_on_the_organ_in_focus(phantom_data, tmp_path):
    def shown(focus):
        changes = f"data.focus={{spleen={focus}}}", "patches=[[4, 8, 8]]"
        preset, split = prepare(phantom_data, tmp_path, replace(tiny("compact-ct", *changes), augmentation=PLAIN))
        return (make_sampler(split.training, preset)(0, range(60), CPU).classes == 4).flatten(1).any(1).sum()

    assert shown(100) > 2 * shown(1) > 0


def test_a_spliced_patch_has_two_cases_each_with_its_own_labels(phantom_data, tmp_path):
    preset, split = prepare(phantom_data, tmp_path, tiny("compact-ct"))
    whole, spliced = (
        make_sampler(split.training, replace(preset, augmentation=replace(PLAIN, splice=share)))(0, range(24), CPU)
        for share in (0, 1)
    )
    changed = spliced.classes != whole.classes
    assert 0.001 < changed.float().mean() < 0.2
    liver = spliced.image[:, 0][changed & (spliced.classes == 1)]
    assert liver.median() == pytest.approx((110 + 125) / 400, abs=0.07)
