"""Run a baseline, which has no token groups: a masked autoencoder (codec "mae") or a segmenter ("segmenter")."""

import numpy as np

from OWTEngine.inference.folder import Description
from OWTEngine.inference.runtime import Graphs
from OWTEngine.inference.slabs import join_slabs, split_slabs


class Baseline:
    """Images are prepared ones, from 0 to 1: (D, H, W), or (3, 1, H, W) in colour."""

    def __init__(self, description: Description) -> None:
        self._options = description.options
        self._graphs = Graphs(description)

    def picture(self, image: np.ndarray) -> np.ndarray:
        """The autoencoder's reconstruction, before the "draw" threshold. Every call hides the same patches."""
        random = np.random.default_rng(0)
        slabs = [
            self._graphs.run("network", image=slab, order=random.permutation(self._options["patches"])[None])[0]
            for slab in split_slabs(image, self._options["slab"])
        ]
        return join_slabs(slabs, image.shape[-3])

    def labels(self, image: np.ndarray) -> np.ndarray:
        """The segmenter's (D, H, W) label map."""
        slabs = [self._graphs.run("network", image=slab)[0] for slab in split_slabs(image, self._options["slab"])]
        return join_slabs(slabs, image.shape[-3]).astype(np.uint8)
