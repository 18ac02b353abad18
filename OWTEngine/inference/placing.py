"""Lay a scan on a compact model's grid as the body really lies, and at an adult's size.

The header is believed unless the image speaks against it. A small network proposes poses from a thumbnail, and a small
body proposes a larger scale. The encoder then reads the scan each way, and the reading that fits the anatomy wins.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from OWTEngine.inference.attention import as_blocks, attend
from OWTEngine.inference.finding import Findings
from OWTEngine.inference.folder import Description
from OWTEngine.inference.runtime import Graphs
from OWTEngine.scans.body import Framing, Window, prepare
from OWTEngine.scans.pose import Pose
from OWTEngine.scans.scan import Grid, Scan

_RIVAL = 3.0  # a pose is tried if its mean log probability is within this of the best
_MOST_RIVALS = 4
_NO_POSE = -5.5  # an abdomen's best pose scores about 0, and that of a thin stack about -2
_CLEAR = (
    4.0  # the lead that a pose needs without the liver's dome in view: lower down, bowel passes for a mirrored liver
)
_VOTE = 0.1  # the weight of a pose's log probability beside the log of the evidence
_DEPARTURE = 0.2  # what a reading must gain in that sum for each thing in which it leaves the header: order, turn, size
_LEAST_FOR_POSE = 0.12  # evidence: among many readings of a neck, one shows something like an organ
_LEAST_FOR_SIZE = 0.25
_ADULT_LIVER_ML = 900
_SMALL = 0.8  # of the training cases' size: below, a body may be a child's
_SMALLEST = 0.2  # a newborn has 0.3
_LEAN = 0.82  # a stout child's organs are this much smaller than its trunk suggests


@dataclass(frozen=True)
class Placing:
    grid: Grid
    window: Window
    pose: Pose
    findings: Findings


def find_placing(scan: Scan, description: Description, graphs: Graphs) -> Placing:
    framing = Framing(**description.framing)
    best = _best_pose(scan, framing, description, graphs)
    scales = [] if framing.field else _smaller_scales(best, description)
    finer = (replace(framing, spacing=tuple(scale * mm for mm in framing.spacing)) for scale in scales)
    enlarged = (
        _best_pose(scan, one, description, graphs) for one in finer if _has_pose(scan, one, description, graphs)
    )
    return _choose(best, ((one, -_DEPARTURE) for one in enlarged), _LEAST_FOR_SIZE)


def placing_notes(grid: Grid, framing: Framing) -> list[str]:
    """What the user should know of how a scan was laid on ``grid``. The grid tells it all, so a token file does too."""
    scale = grid.spacing[1] / framing.spacing[1]
    small = (
        f"The body is small, as a child's, and was read at {1 / scale:.1f} times its size. No real child was measured."
    )
    return [note for note in (Pose.of(grid).note, small if scale < _SMALL else "") if note]


def _choose(stated: Placing, others: Iterable[tuple[Placing, float]], least: float) -> Placing:
    """The reading with the highest log(evidence) + bonus. The ``stated`` one has no bonus; the others come with theirs.

    Another must also show an abdomen with several organs, and the ``least`` evidence.
    """
    best = stated
    highest = stated.findings.evidence
    for other, bonus in others:
        merit = other.findings.evidence * np.exp(bonus)
        believable = other.findings.in_abdomen and len(other.findings.found) > 1 and other.findings.evidence > least
        if believable and merit > highest:
            best = other
            highest = merit
    return best


def _best_pose(scan: Scan, framing: Framing, description: Description, graphs: Graphs) -> Placing:
    def read(pose: Pose) -> Placing:
        """With the header put right, so that the model sees the very same numbers as under a true one."""
        image, window = prepare(Scan(scan.voxels, pose.to_body @ scan.affine), framing)
        grid = Grid(image.voxels.shape, pose.to_body.T @ image.affine)
        return Placing(grid, window, pose, Findings(attend(image.voxels, description, graphs), description))

    stated = read(Pose())
    if "pose.onnx" not in description.graphs:
        return stated
    scores = _pose_scores(stated.findings.attention.image, description, graphs)
    rivals = [n for n in np.argsort(-scores)[:_MOST_RIVALS].tolist() if n and scores[n] > scores.max() - _RIVAL]
    departures = [(pose.number & 1) + (pose.number > 1) for pose in Pose.all()]
    bonuses = _VOTE * (scores - scores[0]) - _DEPARTURE * np.array(departures)
    readings = ((read(Pose(n)), n) for n in rivals)
    others = ((one, bonuses[n]) for one, n in readings if one.findings.shows_dome or scores[n] > scores[0] + _CLEAR)
    return _choose(stated, others, _LEAST_FOR_POSE)


def _has_pose(scan: Scan, framing: Framing, description: Description, graphs: Graphs) -> bool:
    """Whether the regions of the image agree on some pose. Those of an enlarged neck or limb do not.

    That spares the encoder ten readings of a large image.
    """
    if "pose.onnx" not in description.graphs:
        return True
    return bool(_pose_scores(prepare(scan, framing)[0].voxels, description, graphs).max() > _NO_POSE)


def _smaller_scales(placing: Placing, description: Description) -> list[float]:
    """The sizes, as parts of an adult's, that the patient may have if the body is small."""
    side_mm = float(np.sqrt((placing.grid.spacing * placing.grid.shape)[1:].prod()))
    size = side_mm / description.options.get("body_mm", side_mm)
    livers = [one.volume_ml for organ, one in placing.findings.found.items() if organ.name == "liver"]
    return [size, _LEAN * size] if _SMALLEST < size < _SMALL and sum(livers) < _ADULT_LIVER_ML else []


def _pose_scores(image: np.ndarray, description: Description, graphs: Graphs) -> np.ndarray:
    """Each pose's log probability, as a mean over the regions that show organs.

    Unless the header's pose wins clearly, the image is shown in all its flips, which evens out the network's leanings.
    """
    region = description.options["region"]
    image = image[len(image) % region[0] :] if len(image) > region[0] else image
    if (missing := np.negative(image.shape) % region).any():
        image = np.pad(image, [(0, count) for count in missing], "edge")

    def vote(axes: tuple[int, ...]) -> np.ndarray:
        votes, organs = graphs.run("pose", image=as_blocks(np.flip(image, axes), region))
        scores = np.average(votes.reshape(organs.size, -1), 0, organs.ravel() ** 2 + 1e-6)
        return scores[[pose.flipped(axes).number for pose in Pose.all()]]

    scores = vote(())
    if scores[0] > scores[1:].max() + _RIVAL:
        return scores
    return np.mean([scores, *(vote(Pose(n).reversed_axes) for n in range(1, 8))], 0)
