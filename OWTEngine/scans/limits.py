"""What a header may claim. Checked before any memory is set aside for voxels."""

import math
from pathlib import Path

import numpy as np

from OWTEngine.errors import InputError
from OWTEngine.scans.scan import Grid

MAX_VOXELS = 2**30  # 512 x 512 x 4,096
MAX_SIDE = 8192
SPACING_MM = (0.02, 50.0)
MAX_LENGTH_MM = 3000.0
# A model lays the scan on an upright grid of about 2 x 2 x 3 mm, so memory follows the space covered, not the voxels.
MAX_LITRES = 1500.0  # a whole body in the widest field, 800 x 800 x 2,200 mm, takes 1,408
MAX_SECTION_M2 = 1.5  # across the patient: that field, turned by 45 degrees, takes 1.3
_FLATTEST = 0.25  # a voxel's volume over the product of its sides; a gantry tilt of 30 degrees gives 0.87
REPAIR = "Export the scan again from its DICOM series."


def size_text(shape: tuple[int, ...]) -> str:
    return " x ".join(str(side) for side in reversed(shape))


def check_size(shape: tuple[int, ...], path: Path) -> None:
    if min(shape) < 1:
        raise InputError(f"{path} is damaged: its header gives a size of {size_text(shape)}. {REPAIR}")
    if math.prod(shape) > MAX_VOXELS or max(shape) > MAX_SIDE:
        raise InputError(
            f"{path} is too large: it claims {size_text(shape)} voxels, and the size limit is {MAX_VOXELS:,} in all "
            f"and {MAX_SIDE:,} a side. Crop or resample it."
        )


def check_grid(grid: Grid, path: Path) -> None:
    """Refuse what cannot be a volume of a patient."""
    if min(grid.shape) == 1:
        raise flat(path)
    check_extent(grid, path)


def check_extent(grid: Grid, path: Path) -> None:
    """Refuse a size or spacing that no patient has, or that would need too much memory. One slice passes."""
    check_size(grid.shape, path)
    if not np.isfinite(grid.affine).all():
        raise InputError(f"{path} has no usable orientation or spacing: they are not numbers. {REPAIR}")
    spacing = grid.spacing
    finest, coarsest = SPACING_MM
    if spacing.min() < finest or spacing.max() > coarsest or (spacing * grid.shape).max() > MAX_LENGTH_MM:
        raise InputError(
            f"{path} has an absurd spacing of {' x '.join(f'{step:.4g}' for step in spacing[::-1])} mm: the limits are "
            f"{finest:g} to {coarsest:g} mm a voxel and {MAX_LENGTH_MM:g} mm a side. Correct the header's spacing."
        )
    if grid.voxel_ml * 1000 < _FLATTEST * spacing.prod():
        raise InputError(f"{path} has no usable orientation: its axes lie almost in one plane. {REPAIR}")
    sides = np.ptp(grid.corners(0.5), axis=0)
    if sides.prod() > MAX_LITRES * 1e6 or sides[:2].prod() > MAX_SECTION_M2 * 1e6:
        raise InputError(
            f"{path} covers {' x '.join(f'{side:,.0f}' for side in sides)} mm, which is too large for a patient and "
            f"would need too much memory: the limits are {MAX_LITRES:,g} litres, and {MAX_SECTION_M2:g} square metres "
            "across. Correct the header's spacing, or crop the scan."
        )


def check_frame(frame: int | None, count: int, path: Path) -> int:
    """The frame to read, out of ``count``."""
    if frame is None and count > 1:
        raise InputError(f"{path} is 4D, with {count} frames. Choose one with --frame, from 0 to {count - 1}.")
    if frame is not None and not 0 <= frame < count:
        remedy = f"Give --frame from 0 to {count - 1}." if count > 1 else "It is one volume: leave out --frame."
        raise InputError(f"{path} has no frame {frame}. {remedy}")
    return frame or 0


def flat(path: Path) -> InputError:
    return InputError(f"{path} is a 2D image, not a volume. Give the whole CT or MR series.")


def coloured(path: Path) -> InputError:
    return InputError(f"{path} is a colour or vector image. Give the original grey-scale CT or MR volume.")


def complex_voxels(path: Path) -> InputError:
    return InputError(f"{path} holds complex or unknown voxels. Save it as integers or floating point.")


def unoriented(path: Path) -> InputError:
    return InputError(f"{path} has no orientation in its header, so left cannot be told from right. {REPAIR}")


def damaged(path: Path) -> InputError:
    return InputError(f"{path} is truncated or damaged. Copy or export it again.")


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {error.filename or path}: {error.strerror}. Check the path and its permissions.")
