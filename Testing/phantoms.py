"""Small labelled data sets that look enough like abdominal CT for a tiny model to learn in seconds."""

import nibabel
import numpy as np

from OWTEngine.scans.scan import Scan

# Label value, Hounsfield units, and centre and radii as shares of the array's (k, j, i) size.
ORGANS = {
    "liver": (1, 110, (0.55, 0.42, 0.32), (0.36, 0.17, 0.15)),
    "right_kidney": (2, 230, (0.4, 0.7, 0.38), (0.25, 0.08, 0.08)),
    "left_kidney": (3, 230, (0.4, 0.7, 0.6), (0.25, 0.08, 0.08)),
    "spleen": (4, 160, (0.6, 0.5, 0.76), (0.28, 0.12, 0.08)),
    "pancreas": (5, 60, (0.5, 0.36, 0.6), (0.22, 0.07, 0.1)),
}


def phantom(seed=0, shape=(16, 64, 64), spacing=(6.0, 4.0, 4.0)):
    """A scan in Hounsfield units and its labels. k runs to the head, j to the back, i to the patient's left."""
    random = np.random.default_rng(seed)
    position = np.stack(np.meshgrid(*[(np.arange(n) + 0.5) / n for n in shape], indexing="ij"), -1)

    def ellipsoid(centre, radii):
        return (((position - centre) / radii) ** 2).sum(-1) < 1

    image = np.where(ellipsoid(0.5, (np.inf, 0.38, 0.45)), -60.0, -1000.0)
    labels = np.zeros(shape, np.uint8)
    for label, units, centre, radii in ORGANS.values():
        inside = ellipsoid(centre + random.uniform(-0.02, 0.02, 3), radii * random.uniform(0.85, 1.15, 3))
        image[inside], labels[inside] = units + random.uniform(-8, 8), label
    affine = np.diag([-spacing[2], -spacing[1], spacing[0], 1.0])
    return Scan((image + random.normal(0, 4, shape)).astype(np.int16), affine), Scan(labels, affine)


def write_phantoms(folder, count=4, seed=0, **geometry):
    """Write ``phantomN_image.nii.gz`` and ``phantomN_label.nii.gz`` from seed ``seed`` on, and return the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(seed, seed + count):
        for kind, scan in zip(("image", "label"), phantom(number, **geometry), strict=True):
            nibabel.save(nibabel.Nifti1Image(scan.voxels.T, scan.affine), folder / f"phantom{number}_{kind}.nii.gz")
    return folder
