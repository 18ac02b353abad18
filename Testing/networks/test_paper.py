import numpy as np
import pytest
import torch
from scipy.special import softmax

from OWTEngine.networks.backbones import from_patches, positions, to_patches
from OWTEngine.networks.baselines import MAE
from OWTEngine.networks.blocks import LinearAttentionBlock
from OWTEngine.networks.collector import AttentionCollector
from OWTEngine.networks.paper import PaperOWT
from OWTEngine.networks.restorer import AttentionRestorer

SMALL = {"width": 16, "patch": 4, "heads": 2, "decoder_heads": 2, "encoder_blocks": 1, "decoder_blocks": 1}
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
