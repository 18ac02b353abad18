import numpy as np
import pytest

from OWTEngine.errors import InputError

torch = pytest.importorskip("torch")
from OWTEngine.networks import lpips as perceptual  # noqa: E402


@pytest.fixture(scope="module")
def weights():
    try:
        return perceptual._download()
    except InputError as error:
        pytest.skip(str(error))


def test_it_is_the_published_distance_on_real_weights(weights):
    from safetensors import safe_open
    from torch.nn import functional

    model = perceptual.load_lpips(weights.parent)
    assert {(p.dtype, p.requires_grad, p.device.type) for p in model.parameters()} == {(torch.float32, False, "cpu")}
    pair = torch.rand(2, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    x, expected = (pair - mean) / deviation, 0
    with safe_open(weights, "pt") as file:
        for head, stage in zip(model.lins, [(0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)], strict=True):
            for n in stage:
                kernel, bias = (file.get_tensor(f"features.{n}.{part}") for part in ("weight", "bias"))
                x = functional.conv2d(x, kernel, bias, padding=1).relu()
            unit, gains = functional.normalize(x, dim=1), head.model[-1].weight[0]
            assert gains.min() >= 0  # as calibrated, unlike a random start
            expected += float(((unit[0] - unit[1]).square() * gains).sum(0).mean())
            x = functional.max_pool2d(x, 2)
    assert perceptual.distances(model, pair[:1].numpy(), pair[1:].numpy()) == pytest.approx([expected], rel=1e-3)
    assert perceptual.distances(model, np.ones((1, 3, 8, 8)), np.ones((1, 3, 8, 8))) == [0]


def test_a_folder_without_vgg_is_refused(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"not weights")
    with pytest.raises(InputError, match="not VGG-16"):
        perceptual.load_lpips(tmp_path)
