"""The model cards' pictures, from the slicerio sample CT: ``python -m Testing.card_pictures``."""

import numpy as np
import torch

from OWTEngine import Scan, open_case
from OWTEngine.inference.demo import sample_scan
from OWTEngine.inference.folder import BUNDLED
from OWTEngine.inference.pictures import overview
from OWTEngine.scans.body import prepare
from OWTEngine.training.preset import load_preset
from OWTEngine.training.simulation.contrast import ct_as_mr
from OWTEngine.training.simulation.patch import Patch

if __name__ == "__main__":
    case = open_case(sample_scan())
    overview(case).save(BUNDLED / "ct/example.png")

    # No MRI may be passed on with the project, so the CT is given an MR contrast, as in training.
    image, _ = prepare(case.scan, case.model.framing)
    preset = load_preset("compact-mr")
    taught = [organ for organ in case.model.description.organs if organ.name in preset.classes]
    classes = np.zeros(256, int)
    classes[[organ.label for organ in taught]] = [preset.classes.index(organ.name) for organ in taught]
    labels = classes[case.mask(taught, grid=image.grid).voxels]
    patch = Patch(torch.tensor(image.voxels), torch.tensor(labels).long(), preset, np.random.default_rng(3))
    ct_as_mr(patch)
    overview(open_case(Scan(1000 * patch.image.numpy().clip(0), image.affine, "MR"))).save(BUNDLED / "mr/example.png")
