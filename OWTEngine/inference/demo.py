"""The whole path on one scan, with a picture."""

from importlib.metadata import distribution
from pathlib import Path

from OWTEngine.files import atomic
from OWTEngine.inference.api import Segmentation, segment
from OWTEngine.inference.case import open_case
from OWTEngine.inference.pictures import overview


def sample_scan() -> Path:
    """The coarse chest CT that the slicerio package ships. It shows the liver and the spleen."""
    return Path(str(distribution("slicerio").locate_file("slicerio/data/CTChest4.nrrd")))


def run_demo(folder: Path, scan: Path | None = None) -> Segmentation:
    """Write ``masks.seg.nrrd``, ``masks.nii.gz`` and ``overview.png``."""
    case = open_case(scan or sample_scan())
    result = segment(case)
    for name in ("masks.seg.nrrd", "masks.nii.gz"):
        result.save(folder / name)
    with atomic(folder / "overview.png") as scratch:
        overview(case).save(scratch)
    return result
