"""The three things to do with a scan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from OWTEngine.errors import InputError
from OWTEngine.inference.case import Case, ModelLike, ScanLike, open_case
from OWTEngine.inference.finding import TOO_DOUBTFUL
from OWTEngine.inference.folder import Description
from OWTEngine.inference.lesions import Lesion, case_lesions, largest_first, percent_of_hosts
from OWTEngine.inference.measure import Measurement
from OWTEngine.inference.phase import phase_of
from OWTEngine.inference.result import OrganResult
from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.threads import in_threads
from OWTEngine.scans.write import write_mask
from OWTEngine.tokens.groups import Tokens

type Names = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Segmentation:
    mask: Scan  # on the scan's grid. A lesion group's label lies over its organ's
    organs: tuple[Organ, ...]
    measurements: list[Measurement]
    model: str
    notes: tuple[str, ...]  # what the user should know about the scan and the model
    results: Mapping[Organ, OrganResult] = field(default_factory=dict)  # each one's own mask; an organ's is whole
    lesions: list[Lesion] | None = None  # candidates, largest first; None unless a lesion group was named
    lesion_percent: Mapping[str, float] = field(default_factory=dict)  # of their organ's volume, for each group
    lesion_notice: str = ""  # how many lesions the model is known to miss
    contrast_phase: str | None = None  # None for MR, and where it cannot be told

    def save(self, path: str | Path) -> None:
        """Write the mask in the format that the extension names."""
        write_mask(self.mask, path, self.organs)


def encode(scan: ScanLike, model: ModelLike = None, labels: Scan | None = None) -> Tokens:
    """The scan's token groups. With ``labels``, a label map on the scan's grid, those of its outlines."""
    return open_case(scan, model, labels=labels).tokens


def segment(
    scan: ScanLike | Case,
    organs: Names = None,
    model: ModelLike = None,
    mask: str = "direct",
    threshold: float | None = None,
) -> Segmentation:
    """Masks and measurements of the named organs, or of all. Lesions are looked for only if their group is named.

    ``mask`` is "direct" or "indirect". ``threshold`` lies between 0 and 1; without one, the model's is used.
    """
    case = scan if isinstance(scan, Case) else open_to_segment(scan, organs, model, mask)
    description = case.model.description
    chosen = masked_groups(description, organs)
    if not chosen:
        raise InputError("The background has no mask. Name at least one organ.")
    labels, results = case.segment(chosen, mask, threshold)
    rows = in_threads(lambda organ: _row(case, results[organ]) if organ in results else _missing(case, organ), chosen)
    notes = case.notes
    if clipped := [
        organ.title for organ, row in zip(chosen, rows, strict=True) if row.found and row.mean_intensity is None
    ]:
        notes += (
            f"No mean intensity is given for: {', '.join(clipped)}. Tokens do not keep values that high or low. "
            "Give the scan itself.",
        )
    phase = phase_of(case, {row.organ: row.mean_intensity for row in rows})
    segmentation = Segmentation(labels, chosen, rows, description.name, notes, results, contrast_phase=phase)
    if not any(group in description.lesions for group in chosen):
        return segmentation
    found = [results[group] for group in description.lesions if group in results]
    return replace(
        segmentation,
        notes=(*notes, *filter(None, [description.lesion_notice])),
        lesions=largest_first([lesion for result in found for lesion in case_lesions(case, result)]),
        lesion_percent={one.organ.name: _percent_of_hosts(case, one, results, mask, threshold) for one in found},
        lesion_notice=description.lesion_notice,
    )


def open_to_segment(
    scan: ScanLike,
    organs: Names = None,
    model: ModelLike = None,
    mask: str = "direct",
    series: str | None = None,
    frame: int | None = None,
) -> Case:
    """A case with no more than these masks need."""

    def lesions(description: Description) -> bool:
        return any(group in description.lesions for group in masked_groups(description, organs))

    return open_case(scan, model, series, frame, mask != "direct", lesions, sharp=False)


def masked_groups(description: Description, organs: Names) -> tuple[Organ, ...]:
    """The groups that get a label. A lesion group is one only by its own name: otherwise it is part of its organ."""
    return description.organs if organs is None else tuple(one for one in description.select(organs) if one.label)


def _missing(case: Case, organ: Organ) -> Measurement:
    found = organ.name in case.tokens.groups  # but none of it passes this mask's threshold
    return Measurement.missing(organ, TOO_DOUBTFUL if found else case.tokens.reasons.get(organ.name))


def _row(case: Case, result: OrganResult) -> Measurement:
    values = case.scan.voxels[result.box] if case.scan else case.values(result)
    row = Measurement.of(result, values)
    return row if case.scan or case.keeps(values[result.mask.voxels]) else replace(row, mean_intensity=None)


def _percent_of_hosts(
    case: Case, lesions: OrganResult, results: Mapping[Organ, OrganResult], mask: str, threshold: float | None
) -> float:
    hosts = case.model.description.hosts(lesions.organ)
    if unnamed := [host for host in hosts if host not in results]:
        results = {**results, **case.segment(unnamed, mask, threshold)[1]}
    masks = [results[host].mask.voxels for host in hosts if host in results]
    return percent_of_hosts(lesions.mask.voxels, masks) or 0.0


def reconstruct(scan: ScanLike | Case, organs: Names = None, model: ModelLike = None, without: Names = None) -> Scan:
    """The picture that the named token groups draw, or all of them, in the scan's units and on its grid.

    An organ is drawn with its lesions. ``without`` names groups to leave out: for a lesion group, the model draws its
    organ as if it had none.
    """
    case = scan if isinstance(scan, Case) else open_case(scan, model, sharp=False)
    description = case.model.description
    left_out = description.select(without or [])
    named = description.select("all" if organs is None else organs)
    groups = [group for group in named if group not in left_out]
    if not groups:
        raise InputError("Every group is left out, so there is nothing to draw. Leave out fewer.")
    case.need_lesions([*named, *left_out])
    if description.groups[0] in groups:
        case.need_background("This reconstruction")
    return case.sharpened().picture(groups, without=left_out)
