"""Each scaled-down preset learns phantoms, and its export gives what torch gives."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import OWTEngine
from OWTEngine.cli import main
from OWTEngine.datasets.layouts import find_cases
from OWTEngine.errors import InputError
from OWTEngine.inference.attention import attend
from OWTEngine.inference.baselines import Baseline
from OWTEngine.inference.folder import describe
from OWTEngine.inference.model import Model
from OWTEngine.inference.placing import find_placing
from OWTEngine.inference.quality import doubt
from OWTEngine.inference.runtime import Graphs
from OWTEngine.scans.body import prepare
from OWTEngine.training.cache import prepare_data_set
from OWTEngine.training.calibration import calibrate
from OWTEngine.training.checkpoint import load_checkpoint
from OWTEngine.training.fine_tune import start_from_model
from OWTEngine.training.methods import METHODS
from OWTEngine.training.preset import Augmentation, load_preset
from OWTEngine.training.samples import Samples
from Testing.phantoms import phantom, write_phantoms
from Testing.training.tiny import CHANGES, COLOURS, colour_labels, tiny

COMPACT = ["compact-ct", "compact-mr", "fine-tune"]
PAPER = [name for name in CHANGES if name.startswith("paper")]
AUTOENCODERS = ["mae", "mae-lpips"]
SEGMENTERS = [name for name in CHANGES if "unet" in name]


def curves(run):
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    return {tag: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def in_torch(run):
    """The preset and the network of a run's checkpoint."""
    preset = load_preset(run / "model" / "preset.toml", ["loss.lpips=0", "start=''"])
    network = METHODS[preset.method](preset).network.eval().requires_grad_(False)
    load_checkpoint(run / "checkpoint.safetensors", network, [])
    return preset, network


def unseen(preset):
    if preset.modality == "RGB":
        return np.moveaxis(COLOURS[colour_labels(99)[None]] / 255, -1, 0).astype(np.float32)
    return prepare(phantom(99)[0], preset.framing)[0].voxels


def as_slabs(image, preset):
    slab, context = preset.data.slab, preset.data.context
    padded = np.pad(image.reshape(-1, *image.shape[-3:]), [(0, 0), (context, context), (0, 0), (0, 0)], "edge")
    return torch.from_numpy(padded).unfold(1, slab + 2 * context, slab).permute(1, 0, 4, 2, 3)


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


@pytest.mark.parametrize("name", [name for name in CHANGES if name not in AUTOENCODERS])
def test_it_segments_every_phantom_organ(name, trained):
    measured = {tag: values[-1] for tag, values in curves(trained(name)).items() if tag.startswith("held-out Dice/")}
    assert len(measured) >= 4
    assert min(measured.values()) > 50, measured


@pytest.mark.parametrize("name", [name for name in CHANGES if name not in SEGMENTERS])
def test_it_draws_far_better_than_any_constant_picture(name, trained):
    """The best constant is the mean, whose error is the variance."""
    preset, network = in_torch(trained(name))
    image = unseen(preset)
    if name in COMPACT:
        image = image[:16, :40, :48]
        method = METHODS["framed"](preset)
        method.network = network
        kept = torch.ones(1, network.groups, dtype=torch.bool)
        picture = method.draw(Samples(torch.from_numpy(image.copy())[None, None], None, None, kept)).picture
        image = image[8]
        error = np.mean((picture[0, 0].numpy() - image) ** 2)
    elif name in PAPER:
        if preset.modality != "RGB":
            image = image[(len(image) - preset.data.slices) // 2 :][
                : preset.data.slices
            ]  # the slices that it is taught
        picture = network.decode(network.encode(as_slabs(image, preset))).transpose(0, 1).reshape(image.shape).numpy()
        error = np.mean((picture - image) ** 2)
    else:  # on the patches that it predicts; the others are copied
        error = curves(trained(name))["held-out loss/l2"][-1]
    assert error < 0.5 * image.var()


def test_lpips_falls(trained):
    measured = curves(trained("mae-lpips"))
    assert measured["held-out loss/lpips"][-1] < 0.8 * measured["loss/lpips"][0]


@pytest.mark.parametrize("name", COMPACT)
def test_a_compact_export_agrees_with_torch(name, trained):
    preset, network = in_torch(trained(name))
    model, image = OWTEngine.load_model(trained(name)), unseen(preset)[:16, :40, :48]
    pixels = torch.from_numpy(image.copy())
    shares = network.collector.shares(network.features(pixels[None, None])[0], pixels)[1 : network.groups]
    attention = attend(image, model.description, Graphs(model.description))
    whole = tuple(map(slice, (0, 0, 0), attention.cells.shape[1:]))
    exported = np.stack([attention.share(organ, whole) for organ in model.description.organs])
    assert np.percentile(np.abs(exported - shares.numpy()), 99) < 0.03  # it is 8-bit
    assert dice(exported > 0.5, shares.numpy() > 0.5) > 0.98

    scan = phantom(99)[0]
    groups = model.codec.tokenize(scan, background=True).groups
    findings = find_placing(scan, model.description, Graphs(model.description)).findings
    (liver,) = model.description.select("liver")
    inputs = findings.attention.image[groups["liver"].box].copy(), findings.found[liver].share
    tokens = network.collector(*map(torch.from_numpy, inputs), network.lattices[1])
    assert np.abs(groups["liver"].values - tokens.numpy()).mean() < groups["liver"].step
    for group in groups.values():
        (layer,) = model.codec.decode({"": group})
        logit, texture = network.decode(torch.from_numpy(group.values), layer.texture.shape[1:])
        np.testing.assert_allclose([layer.occupancy, layer.texture], [logit.sigmoid(), texture], atol=1e-3)


@pytest.mark.parametrize("name", PAPER)
def test_a_paper_export_agrees_with_torch(name, trained):
    preset, network = in_torch(trained(name))
    codec, image = OWTEngine.load_model(trained(name)).codec, unseen(preset)
    expected, groups = network.encode(as_slabs(image, preset)), codec.encode(image)
    for names in (["background"], list(groups)[1:2], list(groups)):
        tokens = expected[:, [preset.classes.index(name) for name in names]]
        np.testing.assert_allclose(groups[names[0]].values, tokens[:, 0], atol=0.02 * tokens.abs().max().item())
        (layer,) = codec.decode({name: groups[name] for name in names})
        np.testing.assert_allclose(
            layer.texture, network.decode(tokens).transpose(0, 1).reshape(image.shape), atol=0.02
        )


@pytest.mark.parametrize("name", AUTOENCODERS + SEGMENTERS)
def test_a_baseline_export_agrees_with_torch(name, trained):
    preset, network = in_torch(trained(name))
    baseline, image = Baseline(describe(trained(name))), unseen(preset)
    if name in SEGMENTERS:
        assert (baseline.labels(image) == network(as_slabs(image, preset)).argmax(1)[:, 0].numpy()).mean() > 0.999
    else:
        random = np.random.default_rng(0)
        order = torch.from_numpy(np.stack([random.permutation(network.patches) for _ in image]))
        expected = network(as_slabs(image, preset), order)[0].clamp(0, 1)
        np.testing.assert_allclose(baseline.picture(image), expected[:, 0, 0], atol=0.01)


def test_a_compact_model_segments_an_unseen_phantom(trained):
    scan, labels = phantom(99)
    assert dice(OWTEngine.segment(scan, model=trained("compact-ct")).mask.voxels == 1, labels.voxels == 1) > 0.8


@pytest.mark.parametrize("name", ["paper-2d", "paper-4slice"])
def test_a_paper_model_serves_the_commands_from_a_token_file(name, trained, tmp_path):
    scan, labels = phantom(99, shape=(14, 64, 64), spacing=(6.5, 4, 4))
    taught = slice(4, 11)  # these models have seen only the middle of each phantom
    scan = replace(scan, voxels=scan.voxels[taught])
    OWTEngine.write_picture(scan, tmp_path / "scan.nii.gz")

    def run(command, source, output, *more):
        words = [command, tmp_path / source, "-o", tmp_path / output, "--model", trained(name), *more]
        assert main(list(map(str, words))) == 0
        return command == "encode" or OWTEngine.read_scan(tmp_path / output).voxels

    run("encode", "scan.nii.gz", "case.owt")
    mask = run("segment", "scan.nii.gz", "direct.nii.gz")
    organs = load_preset(name).organs.values()
    scores = [dice(mask == n, np.isin(labels.voxels[taught], values)) for n, values in enumerate(organs, 1)]
    assert min(scores) > 0.4, scores
    assert np.array_equal(run("segment", "case.owt", "stored.nii.gz"), mask)
    assert run("segment", "scan.nii.gz", "indirect.nii.gz", "--mask", "indirect").any()
    assert np.corrcoef(run("reconstruct", "case.owt", "all.nii.gz").ravel(), scan.voxels.clip(-125).ravel())[0, 1] > 0.5
    assert describe(trained(name)).thresholds == {"draw": 0.02, "direct": 0.15, "indirect": 0.15}


def test_fine_tuning_keeps_known_organs_and_learns_a_new_one(trained):
    source = trained("compact-ct")
    preset = tiny("fine-tune", f"start={source}", "organs={lung=9, kidneys=[2, 3], liver=1}")
    method = METHODS["framed"](preset)
    start_from_model(method, preset)
    old = load_file(source / "model" / "weights.safetensors")["collector.share.weight"]
    torch.testing.assert_close(
        method.network.collector.share.weight.data, torch.stack([old[0], old[0], old[2:4].mean(0), old[1]])
    )

    scan, labels = phantom(99)
    result = OWTEngine.segment(scan, model=trained("fine-tune"))
    assert result.organs[:-1] == describe(source).organs
    assert (result.model, result.organs[-1].name) == ("fine-tune", "new_organ")
    assert dice(result.mask.voxels == result.organs[-1].label, labels.voxels == 4) > 0.6
    assert dice(result.mask.voxels == 1, labels.voxels == 1) > 0.8


def test_fine_tuning_a_paper_model_moves_each_groups_tokens(trained):
    preset = tiny("fine-tune", f"start={trained('paper-2d')}", "organs={spleen=4, lung=9}")
    method, image = METHODS["paper"](preset), torch.rand(1, *preset.input_shape)
    start_from_model(method, preset)
    old = in_torch(trained("paper-2d"))[1].encode(image)
    torch.testing.assert_close(method.network.encode(image)[:, :2], old[:, [0, 3]], atol=0.1, rtol=0.02)
    narrow = tiny("paper-2d", "network.width=16", f"start={trained('paper-2d')}")
    with pytest.raises(InputError, match="another network"):
        start_from_model(METHODS["paper"](narrow), narrow)


def test_the_card_and_the_pictures(trained):
    run = trained("fine-tune")
    card = (run / "model" / "card.md").read_text("utf-8")
    assert f"| Dice, liver | {curves(run)['held-out Dice/liver'][-1]:.1f} |" in card
    for words in (
        "Research use only",
        "Training cases: 4 CT. Held out: 1",
        "new_organ, 7 liver_lesions.",
        "fine-tuned from",
        "--preset preset.toml",
        "## Limits",
    ):
        assert words in card
    for file in (run / "model").iterdir():
        assert not any(text.encode() in file.read_bytes() for text in (str(run.parent), "phantom", "site-packages"))
    assert EventAccumulator(str(run / "tensorboard")).Reload().Tags()["images"] == ["held-out cases"]


def test_quality_is_calibrated_only_with_enough_held_out_cases(trained, tmp_path, monkeypatch):
    run = trained("compact-ct")
    (liver,) = OWTEngine.segment(phantom(99)[0], "liver", run).measurements
    assert (liver.quality, liver.mark) == (None, "not measured")  # it held out one

    preset = in_torch(run)[0]
    held_out = prepare_data_set(find_cases(write_phantoms(tmp_path / "new", 3, seed=50)), preset, tmp_path / "cache")
    model = OWTEngine.load_model(run).description
    preset = replace(preset, augmentation=Augmentation(intensity=1))
    assert calibrate(model.folder, held_out, preset)["liver"] == 1  # the least: this model doubts more than it errs

    for module in ("OWTEngine.training.calibration", "OWTEngine.inference.quality"):  # a model that is too sure
        monkeypatch.setattr(f"{module}.doubt", lambda *mask: doubt(*mask) / 100)
    factors = calibrate(model.folder, held_out, preset)
    assert factors["liver"] > 10
    scan, labels = phantom(99)
    result = OWTEngine.segment(scan, "liver", Model(replace(model, calibration=factors)))
    assert result.measurements[0].quality == pytest.approx(dice(result.mask.voxels == 1, labels.voxels == 1), abs=0.04)
