import numpy as np
import pytest
import tomlkit
import torch
from scipy.special import softmax

from OWTEngine.networks.backbones import from_patches, positions, to_patches
from OWTEngine.networks.baselines import MAE
from OWTEngine.networks.blocks import LinearAttentionBlock
from OWTEngine.networks.collector import AttentionCollector
from OWTEngine.networks.convolutional import Tiling
from OWTEngine.networks.paper import PaperOWT
from OWTEngine.networks.restorer import AttentionRestorer
from OWTEngine.training.preset import load_preset

SMALL = {"width": 16, "patch": 4, "heads": 2, "decoder_heads": 2, "encoder_blocks": 1, "decoder_blocks": 1}
CONV = SMALL | {"backbone": "conv", "conv_widths": (4, 8), "patch": 2, "tokens": 2, "group_blocks": 1}
SHAPE = (1, 2, 8, 12)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def linear(layer, x):
    return x @ layer.weight.numpy().T + layer.bias.numpy()


@pytest.mark.parametrize("d", [1, 4])
def test_the_collector_is_equations_1_and_2(d):
    h, w, width, groups, tokens = 3, 5, 8, 3, 4
    collector, holistic = AttentionCollector(d, width, groups, tokens), torch.randn(2, d * h * w, width)
    for sample, collected in zip(holistic.numpy(), collector(holistic), strict=True):
        x = sample.T.reshape(width * d, h * w)
        attention = softmax(linear(collector.alpha, x.T).T, axis=1)
        assert attention.shape == (groups * tokens, h * w)
        np.testing.assert_allclose(collected.flatten(0, 1), attention @ linear(collector.gamma, x.T), atol=1e-6)


@pytest.mark.parametrize("count", [1, 7, 40])
def test_the_restorer_is_equations_3_and_4(count):
    restorer, tokens = AttentionRestorer(8, patches=30), torch.randn(1, count, 8)
    attention = softmax(linear(restorer.phi, tokens[0].numpy()).T, axis=1)
    assert attention.shape == (30, count)
    np.testing.assert_allclose(restorer(tokens)[0], attention @ linear(restorer.psi, tokens[0].numpy()), atol=1e-6)


def test_attention_is_linear_with_a_softmax_on_queries_and_keys():
    block, x = LinearAttentionBlock(8, heads=2), torch.randn(1, 5, 8)
    queries, keys, values = np.split(linear(block.qkv, block.norm(x)[0].numpy()), 3, axis=1)
    heads = [
        softmax(queries[:, part], axis=1) @ softmax(keys[:, part], axis=0).T @ values[:, part]
        for part in (slice(0, 4), slice(4, 8))
    ]
    mixed = x + torch.from_numpy(linear(block.mix, np.hstack(heads)))
    np.testing.assert_allclose(block(x), mixed + block.mlp(mixed), atol=1e-6)


@pytest.mark.parametrize("name", ["mae", "mae-lpips"])
def test_the_autoencoder_has_softmax_attention(name):
    network, x = MAE(SHAPE, **load_preset(name).network | SMALL), torch.randn(1, 5, 16)
    for (block,) in (network.encoder.transformer.blocks, network.decoder.transformer.blocks):
        queries, keys, values = np.split(linear(block.qkv, block.norm(x)[0].numpy()), 3, axis=1)
        heads = [
            softmax(queries[:, part] @ keys[:, part].T / 8**0.5, axis=1) @ values[:, part]
            for part in (slice(0, 8), slice(8, 16))
        ]
        mixed = x + torch.from_numpy(linear(block.mix, np.hstack(heads)))
        np.testing.assert_allclose(block(x), mixed + block.mlp(mixed), atol=1e-5)


def test_a_stored_autoencoder_keeps_its_linear_attention(tmp_path):
    """Its preset, which its checkpoint repeats, is whole and does not name the attention."""
    table = load_preset("mae").table()
    del table["network"]["attention"]
    (tmp_path / "preset.toml").write_text(tomlkit.dumps(table))
    network = MAE(SHAPE, **load_preset(tmp_path / "preset.toml").network | SMALL)
    assert {type(block) for block in network.modules() if hasattr(block, "qkv")} == {LinearAttentionBlock}


@pytest.mark.parametrize("backbone", ["vit", "vqgan"])
def test_a_discarded_group_has_no_effect(backbone):
    network = PaperOWT(SHAPE, 4, backbone=backbone, tokens=3, group_blocks=2, vqgan_widths=(4, 8, 8), **SMALL)
    groups = network.encode(torch.rand(2, *SHAPE))
    kept = torch.tensor([[True, False, True, False], [False, False, False, True]])
    picture = network.decode(groups, kept)
    assert picture.shape == (2, *SHAPE)
    assert torch.equal(picture, network.decode(groups.masked_fill(~kept[..., None, None], torch.nan), kept))
    for n in range(2):
        np.testing.assert_allclose(picture[n], network.decode(groups[n : n + 1, kept[n]])[0], atol=1e-5)
    assert not torch.allclose(picture, network.decode(groups + kept[..., None, None] * torch.randn(16), kept))


@pytest.mark.parametrize("tile", [0, 2])
def test_a_discarded_group_has_no_effect_between_convolutions(tile):
    network = PaperOWT((1, 1, 8, 12), 3, None, 1, tile=tile, **CONV).eval()
    groups = network.encode(torch.rand(2, 1, 3, 8, 12))
    kept = torch.tensor([[True, False, True], [False, True, False]])
    picture = network.decode(groups.masked_fill(~kept[..., None, None], torch.nan), kept)
    assert (groups.shape, picture.shape) == ((2, 3, 12 if tile else 2, 16), (2, 1, 1, 8, 12))
    for n in range(2):
        np.testing.assert_allclose(picture[n], network.decode(groups[n : n + 1, kept[n]])[0], atol=1e-5)


def test_tiles_are_squares_of_patches_and_join_again():
    tiling, features = Tiling((1, 1, 8, 12), patch=2, tile=2, width=5), torch.rand(2, 5, 4, 6)
    tiles = tiling.split(features)
    assert torch.equal(tiles[6 + 3 + 2], features[1, :, 2:, 4:].flatten(1).T)
    assert torch.equal(tiling.join(tiles), features)


def test_a_prompt_is_added_to_every_token_of_its_group():
    text, image = torch.randn(3, 10), torch.rand(1, *SHAPE)
    network = PaperOWT(SHAPE, 3, text, tokens=2, group_blocks=1, **SMALL)
    added = network.encode(image) - network.collector(network.encoder(image))
    np.testing.assert_allclose(added[0], linear(network.prompts.project, text.numpy())[:, None].repeat(2, 1), atol=1e-5)


def test_patches_are_one_slice_thick_and_join_again():
    image = torch.rand(2, 3, 2, 8, 12)
    patches = to_patches(image, 4)
    assert torch.equal(patches[1, 6 + 3 + 2], image[1, :, 1, 4:, 8:].flatten())
    assert torch.equal(from_patches(patches, (2, 2, 3), 4), image)
    assert len(positions((4, 14, 14), 768).unique(dim=0)) == 4 * 196


def test_the_autoencoder_does_not_see_hidden_patches():
    network, image, order = MAE(SHAPE, **SMALL), torch.rand(1, *SHAPE), torch.randperm(12)[None]
    picture, predicted = network(image, order)
    assert predicted == 0.75
    patches = to_patches(image, 4).clone()
    assert torch.equal(to_patches(picture, 4)[0, order[0, :3]], patches[0, order[0, :3]])
    patches[0, order[0, 3:]] = 0
    np.testing.assert_allclose(network(from_patches(patches, (2, 2, 3), 4), order)[0], picture, atol=1e-6)
    assert network.eval()(image, order)[1] == 0.25
