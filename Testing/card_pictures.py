"""The model cards' pictures, from the slicerio sample CT: ``python -m Testing.card_pictures``."""

import numpy as np
import torch

from OWTEngine import Scan, open_case
from OWTEngine.inference.demo import sample_scan
from OWTEngine.inference.folder import BUNDLED
from OWTEngine.inference.pictures import overview
from OWTEngine.scans.body import prepare
from OWTEngine.training.appearance import Patch, _ct_as_mr
from OWTEngine.training.preset import load_preset

if __name__ == "__main__":
    case = open_case(sample_scan())
    overview(case).save(BUNDLED / "ct/example.png")

    # No MRI may be passed on with the project, so the CT is given an MR contrast, as in training.
    image, _ = prepare(case.scan, case.model.framing)
    labels = case.mask(case.model.description.organs, grid=image.grid).voxels
    patch = Patch(
        torch.tensor(image.voxels), torch.tensor(labels).long(), load_preset("compact-mr"), np.random.default_rng(3)
    )
    _ct_as_mr(patch)
    overview(open_case(Scan(1000 * patch.image.numpy().clip(0), image.affine, "MR"))).save(BUNDLED / "mr/example.png")
