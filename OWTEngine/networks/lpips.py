"""LPIPS, for the training loss and for evaluation. The only part of evaluation that needs torch."""

import hashlib
import io
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

from OWTEngine.errors import InputError

VGG = "timm/vgg16.tv_in1k"  # torchvision's ImageNet weights, on which LPIPS was calibrated
_FILE = "model.safetensors"
_HEADS_SHA256 = "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868"
_SMALLEST = 16  # pixels; VGG halves a picture four times


def load_lpips(folder: Path | None = None) -> nn.Module:
    """The ``lpips`` package's VGG distance, frozen, in float32. ``folder`` holds a copy of the ``VGG`` model.

    Call it on two (batch, 1 or 3, H, W) tensors, with ``normalize=True`` if they run from 0 to 1, and outside
    autocast: it underflows in half precision. It returns (batch, 1, 1, 1).
    """
    import lpips
    from safetensors import SafetensorError, safe_open

    path = Path(folder) / _FILE if folder else _download()
    try:
        with safe_open(path, "pt") as weights, torch.random.fork_rng([]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="torchvision")  # lpips calls it by an old keyword
            # The package builds a whole VGG at random, which takes seconds; on the meta device it takes none.
            with torch.device("meta"):
                model = lpips.LPIPS(pretrained=False, net="vgg", pnet_rand=True, verbose=False)
            model.scaling_layer = lpips.ScalingLayer()
            trunk = {name: weights.get_tensor(f"features.{name.partition('.')[2]}") for name in model.net.state_dict()}
        model.net.load_state_dict(trunk, assign=True)
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(f"{path} is missing or is not VGG-16. Give a folder with the {_FILE} of {VGG}.") from error
    model.load_state_dict(_heads(Path(lpips.__file__).parent), strict=False, assign=True)
    return model.float().eval().requires_grad_(False)


def distances(model: nn.Module, one: np.ndarray, other: np.ndarray) -> list[float]:
    """LPIPS between the slices of two (slices, 1 or 3, H, W) arrays from 0 to 1."""
    device = next(model.parameters()).device
    pad = [(0, 0), (0, 0), *((0, max(_SMALLEST - size, 0)) for size in one.shape[2:])]
    first, second = (torch.from_numpy(np.pad(array, pad)).float().to(device) for array in (one, other))
    with torch.inference_mode():
        pairs = zip(first.split(4), second.split(4), strict=True)
        return [value for a, b in pairs for value in model(a, b, normalize=True).flatten().tolist()]


def _heads(package: Path) -> dict[str, torch.Tensor]:
    """The package's own linear layers. Their file is too old for ``weights_only``, so only the known bytes are read."""
    content = (package / "weights" / "v0.1" / "vgg.pth").read_bytes()
    if hashlib.sha256(content).hexdigest() != _HEADS_SHA256:
        raise InputError("The lpips package holds other weights than were published. Reinstall lpips 0.1.4.")
    return torch.load(io.BytesIO(content), "cpu", weights_only=False)


def _download() -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(VGG, _FILE), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(VGG, _FILE))
    except Exception as error:  # each HTTP client that the hub has used raises its own
        raise InputError(
            f"LPIPS needs {VGG} from Hugging Face, which could not be fetched ({type(error).__name__}). "
            f"Copy its {_FILE} to a folder on this machine, and name that folder."
        ) from error
