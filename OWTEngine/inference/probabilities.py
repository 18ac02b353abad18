"""Each group's probability at every voxel of the scan, as one 4D NIfTI file."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.files import atomic
from OWTEngine.inference.api import Names, masked_groups
from OWTEngine.inference.case import Case
from OWTEngine.inference.layers import place
from OWTEngine.organs import Organ
from OWTEngine.scans.fields import Field, highest
from OWTEngine.scans.formats import MASK_DESCRIPTION, extension
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.write import check_not_input

_LEVELS = 255  # one byte a voxel: floats would take 2 GB for an ordinary CT


def check_probabilities_path(path: Path, inputs: Iterable[Path]) -> None:
    if not extension(path, (".nii.gz", ".nii")):
        raise InputError(f"Cannot write probabilities as {path.name}. End the name in .nii.gz or .nii.")
    check_not_input(path, inputs)


def check_has_probabilities(case: Case) -> None:
    if not case.model.codec.independent:
        raise InputError(
            f"The model {case.model.description.name} is one of the paper's, whose masks are thresholded brightness. "
            "It has no probabilities: use `reconstruct` for its groups' pictures."
        )


def save_probabilities(case: Case, path: str | Path, organs: Names = None) -> None:
    """One volume for each group that ``segment`` reports for these ``organs``, in its order, from 0 to 1.

    A direct mask is where its volume passes the threshold, and is the highest of the organs'.
    """
    from OWTEngine.scans.nifti import write_volumes

    check_probabilities_path(Path(path), case.tokens.sources)
    check_has_probabilities(case)
    groups = masked_groups(case.model.description, organs)
    case.need_lesions(groups)
    grid = case.tokens.scan_grid
    volumes = np.zeros((len(groups), *grid.shape), np.uint8)
    for volume, group in zip(volumes, groups, strict=True):
        if field := _probability(case, group):
            volume[field.box] = np.rint(_LEVELS * field.values.clip(0, 1))
    like = Scan(volumes[0], grid.affine, sources=case.tokens.sources)
    with atomic(Path(path)) as scratch:
        write_volumes(volumes, like, scratch, MASK_DESCRIPTION, slope=1 / _LEVELS)


def _probability(case: Case, group: Organ) -> Field | None:
    """On the scan's grid. A lesion is no likelier than its organ."""
    if not (layer := case.outline(group)):
        return None
    box, values = place(layer.occupancy, case.tokens.grid.crop(layer.box), case.tokens.scan_grid)
    hosts = [field for host in case.model.description.hosts(group) if (field := _probability(case, host))]
    return Field(box, np.minimum(values, highest(hosts).on(box)) if hosts else values)
