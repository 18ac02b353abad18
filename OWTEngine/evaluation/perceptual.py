"""LPIPS on a sample of a picture's slices: the one part of evaluation that needs torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from OWTEngine.errors import InputError


@dataclass(frozen=True)
class Perceptual:
    distances: Callable[[np.ndarray, np.ndarray], list[float]]
    slices: int  # the most that are measured of one picture

    def __call__(self, drawn: np.ndarray, truth: np.ndarray) -> dict[str, float]:
        """The mean over all slices of two (channels, D, H, W) pictures from 0 to 1.

        Equal slices count as 0; the others are sampled evenly.
        """
        differing = np.flatnonzero((drawn != truth).any((0, 2, 3)))
        if not (count := min(self.slices, len(differing))):
            return {"lpips": 0.0, "lpips_slices": 0}
        chosen = differing[((np.arange(count) + 0.5) * len(differing) / count).astype(int)]
        values = self.distances(drawn[:, chosen].swapaxes(0, 1), truth[:, chosen].swapaxes(0, 1))
        return {"lpips": float(np.mean(values)) * len(differing) / drawn.shape[1], "lpips_slices": count}


def load_perceptual(slices: int, weights: Path | None) -> tuple[Perceptual | None, str]:
    """LPIPS if it can be had, and a sentence on it. Only weights that the user named must load."""
    if not slices:
        return None, "LPIPS was skipped."
    try:
        import torch

        from OWTEngine.networks.lpips import distances, load_lpips

        model = load_lpips(weights).to("cuda" if torch.cuda.is_available() else "cpu")
    except ImportError as error:
        return None, f"LPIPS is left out, since {error.name} is not installed. Install the train extra to measure it."
    except InputError as error:
        if weights:
            raise
        return None, f"LPIPS is left out. {error}"
    remark = f"Slices of each picture that LPIPS was measured on: at most {slices}."
    return Perceptual(partial(distances, model), slices), remark
