"""The simulations in their order: the patient first, then the scanner."""

from OWTEngine.training.cache import SOFT_TISSUE
from OWTEngine.training.simulation import contrast, patients, scanners
from OWTEngine.training.simulation.patch import Patch


def vary(patch: Patch, modality: str) -> None:
    """Apply the preset's augmentation to a patch from a scan of ``modality``."""
    odds = patch.preset.augmentation
    window = patch.preset.framing.window or SOFT_TISSUE
    if patch.chance(odds.enhancement):
        contrast.enhancement(patch, window)
    if patch.chance(odds.fatty_pancreas):
        patients.fatty_pancreas(patch)
    if modality != patch.preset.modality:
        contrast.ct_as_mr(patch)
    elif patch.chance(odds.contrast_phase):
        contrast.other_phase(patch, window)
    elif patch.chance(odds.other_contrast):
        contrast.other_contrast(patch)
    for chance, change in [
        (odds.organ_contrast, contrast.organ_contrast),
        (odds.lesions, patients.lesions),
        (odds.bulging_tumour, patients.bulging_tumour),
        (odds.missing_organ, patients.remove_organ),
        (odds.bowel_contrast, patients.bowel_contrast),
        (odds.ascites, patients.ascites),
        (odds.no_organs, patients.other_anatomy),
        (odds.metal, scanners.metal),
        (odds.thick_slices, scanners.thick_slices),
        (odds.coronal_slices, scanners.coronal_slices),
        (odds.intensity, scanners.intensity),
        (odds.noise, scanners.heavy_noise),
        (odds.field_of_view, scanners.narrow_field),
    ]:
        if patch.chance(chance):
            change(patch)
    patch.image = patch.image.clamp(0, 1)
