import numpy as np
import pytest
import torch

from OWTEngine.errors import InputError
from OWTEngine.networks.lpips import load_lpips
from OWTEngine.networks.paper import PaperOWT
from OWTEngine.training.losses import merge_unlabelled, share_loss
from OWTEngine.training.methods import METHODS, group_target
from OWTEngine.training.optimizers import WithoutBf16, make_optimizers
from OWTEngine.training.preset import load_preset
from OWTEngine.training.prompts import encode_prompts, write_prompts
from OWTEngine.training.samples import Samples
from Testing.training.tiny import TEXT_ENCODER, tiny


def random_batch(shape, kept, known=(1, 1, 1, 1, 1)):
    torch.manual_seed(0)
    flags = torch.tensor([known] * len(kept)).bool(), torch.tensor(kept).bool()
    return Samples(torch.rand(len(kept), *shape), torch.randint(5, (len(kept), *shape[1:])), *flags)


def test_the_loss_is_equation_5_on_the_kept_groups_pixels():
    method = METHODS["paper"](tiny("paper-4slice", "loss.lpips=1", "loss.favour={}")).train()
    batch = random_batch((1, 4, 32, 32), [[0, 1, 0, 1, 0]])
    losses = method(batch)
    picture = method.network.decode(method.network.encode(batch.image)[:, [1, 3]]).detach().numpy()[0, 0]
    target = np.where(np.isin(batch.classes[0], [1, 3]), batch.image[0, 0], 0)
    signed = (torch.from_numpy(np.stack([2 * x - 1] * 3, 1)) for x in (target, picture))
    assert losses.keys() == {"l2", "lpips"}
    assert losses["l2"].item() == pytest.approx(np.mean((target - picture) ** 2), rel=1e-4)
    assert losses["lpips"].item() == pytest.approx(load_lpips()(*signed).mean().item(), rel=1e-3)
    losses["lpips"].backward()
    assert method.network.encoder.embed.weight.grad.any()


def test_an_unlabelled_organ_stays_with_the_background():
    batch = random_batch((1, 1, 8, 8), [[1, 0, 0, 0, 0], [0, 0, 0, 0, 1], [0, 1, 0, 0, 0]], known=(1, 1, 1, 1, 0))
    assert group_target(batch)[0].int().tolist() == [[1, 0, 0, 0, 1], [1, 0, 0, 0, 1], [0, 1, 0, 0, 0]]


def test_an_unlabelled_organ_is_not_taught_as_background():
    target, finds_organ = (torch.eye(3)[[0, 1, last]].T for last in (0, 2))
    unknown, known = torch.tensor([True, True, False]), torch.tensor([True, True, True])
    assert share_loss(merge_unlabelled(finds_organ, unknown), target) == share_loss(target, target)
    assert share_loss(merge_unlabelled(finds_organ, known), target) > share_loss(target, target) + 1


def test_settled_voxels_count_as_if_they_were_given():
    torch.manual_seed(0)
    share, target, settled = torch.rand(3, 9).softmax(0), torch.eye(3).repeat(1, 3), torch.eye(3)[:, [0, 0, 0, 2]]
    whole = share_loss(torch.cat([share, settled], 1), torch.cat([target, settled], 1))
    torch.testing.assert_close(share_loss(share, target, settled.sum(1)), whole)


@pytest.mark.parametrize(("name", "slab"), [("paper-2d", 1), ("paper-4slice", 4)])
def test_a_paper_preset_has_the_published_shapes_and_takes_a_step(name, slab):
    preset = load_preset(name)
    method = METHODS["paper"](preset)
    network, shapes = method.network, {}
    for part, module in network.named_children():
        module.register_forward_hook(lambda _, __, output, part=part: shapes.update({part: output.shape[1:]}))
    losses = method(random_batch(preset.input_shape, [[1, 0, 1, 1, 0]]))
    assert shapes == {
        "encoder": (196 * slab, 768),
        "collector": (5, 20, 768),
        "prompts": (5, 20, 768),
        "group_encoder": (100, 768),
        "restorer": (196 * slab, 768),
        "decoder": (1, slab, 224, 224),
    }
    stacks = network.encoder.transformer, network.group_encoder, network.decoder.transformer
    assert [len(stack.blocks) for stack in stacks] == [6, 6, 8]
    assert losses.keys() == {"l2", "lpips"}

    before = [parameter.flatten()[:999].clone() for parameter in network.parameters()]
    sum(losses.values()).backward()
    make_optimizers(network, preset.schedule)[0].step()
    for old, (key, parameter) in zip(before, network.named_parameters(), strict=True):
        new = parameter.flatten()[:999]
        assert new.isfinite().all(), key
        assert parameter.ndim == 1 or (parameter.grad.any() and not torch.equal(old, new)), key


def test_muons_step_is_float32_without_bf16():
    def step():
        kernel = torch.nn.Parameter(torch.zeros(8, 8))
        kernel.grad = torch.randn(8, 8, generator=torch.Generator().manual_seed(0))
        torch.optim.Muon([kernel], lr=1).step()
        return kernel.detach()

    usual = step()
    with WithoutBf16():
        fine = step()
    assert torch.equal(usual, usual.bfloat16().float())  # or torch has changed, and the mode can go
    assert (fine != fine.bfloat16().float()).all()
    assert (fine - usual).norm() < 0.1 * usual.norm()


def test_vqgan_meets_at_14_by_14():
    preset = load_preset("paper-vqgan")
    with torch.device("meta"):
        network, image = PaperOWT(preset.input_shape, 5, **preset.network), torch.empty(1, *preset.input_shape)
        assert network.encoder(image).shape == (1, 196, 768)
        assert network.decode(network.encode(image)).shape == image.shape


def test_the_prompts_are_the_papers():
    categories = ["background without the Liver, Kidneys, Spleen, and Pancreas", "of a Liver", "of Kidneys"]
    expected = [f"a computerized tomography {category}" for category in [*categories, "of a Spleen", "of a Pancreas"]]
    assert write_prompts(load_preset("paper-text")) == expected


def test_a_clip_folder_gives_its_text_embeddings(tmp_path):
    """With random weights: this checks the route that CLIP takes, not CLIP."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(TEXT_ENCODER)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = sizes | {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.sep_token_id, "bos_token_id": 101}
    transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=sizes)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="Cannot load the text encoder"):
        encode_prompts(["a liver"], str(tmp_path.parent))
    tokenizer.save_pretrained(tmp_path)
    encodings = encode_prompts(write_prompts(load_preset("paper-text")), str(tmp_path))
    assert encodings.unique(dim=0).shape == (5, 512)


def test_a_paper_model_weighs_a_favoured_organs_pixels():
    method = METHODS["paper"](tiny("paper-2d", "loss.favour={spleen=4}"))
    batch = random_batch((1, 1, 32, 32), [[1] * 5])
    errors = (method.network.decode(method.network.encode(batch.image)) - batch.image).square()
    expected = errors.mean() + 3 * (errors[:, 0] * (batch.classes == 3)).mean()
    torch.testing.assert_close(method(batch)["l2"], expected)


def test_a_favoured_organ_is_taught_at_lower_odds_than_it_is_drawn():
    plain, favoured = (METHODS["framed"](tiny("compact-ct", f"loss.favour={{liver={n}}}")) for n in (1, 3))
    favoured.load_state_dict(plain.state_dict())
    favoured.network.collector.share.bias.data[1] += np.log(3)
    batch = random_batch((1, 8, 32, 32), [[1] * 14], [1] * 14)._replace(seeds=[0])
    taught = [{name: method(batch)[name] for name in ("attention", "detail")} for method in (favoured, plain)]
    torch.testing.assert_close(*taught)  # the decoder's losses differ: it learns from shares as they are drawn
