"""One slice of one case, with all that a model made of it."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from OWTEngine.evaluation.subject import Subject
from OWTEngine.evaluation.targets import Target
from OWTEngine.inference.pictures import grey, overlay, sheet
from OWTEngine.organs import Organ
from OWTEngine.scans.resample import resample
from OWTEngine.scans.scan import Grid, Scan

_MISSED = (70, 160, 255)
_EXTRA = (255, 150, 30)
_ERROR_GAIN = 4  # errors are a small part of the window, and would look black
_COLUMNS = 6


def fullest_slice(subject: Subject, organs: Sequence[Sequence[int]]) -> int:
    """The slice of the field that shows the most of the most organs."""
    areas = [_on(subject.field, subject.labels.mask(values), subject).sum((1, 2)) for values in organs]
    return int(np.argmax(sum(np.sqrt(area / max(area.max(), 1)) for area in areas)))


class Strip:
    def __init__(self, subject: Subject, view: np.ndarray, index: int) -> None:
        self._subject = subject
        self._index = index
        self._scan = view[:, index]
        self._grid = subject.field.crop((slice(index, index + 1), *subject.field.whole[1:]))
        self._organs: list[Organ] = []
        self._found = np.zeros(self._grid.shape[1:], np.uint8)
        self._truth = np.zeros_like(self._found)
        self._whole: list[tuple[str, Image.Image]] = []
        self._alone: list[tuple[str, Image.Image]] = []

    def add_masks(self, target: Target, found: np.ndarray, truth: np.ndarray) -> None:
        self._organs.append(target.organs[0])
        for labels, mask in ((self._found, found), (self._truth, truth)):
            labels[_on(self._grid, mask, self._subject)[0]] = target.organs[0].label

    def add_whole(self, view: np.ndarray) -> None:
        drawn = view[:, self._index]
        error = _tile(_ERROR_GAIN * np.abs(drawn - self._scan))
        self._whole = [("whole (model-generated)", _tile(drawn)), (f"its error, times {_ERROR_GAIN}", error)]

    def add_alone(self, target: Target, view: np.ndarray) -> None:
        self._alone.append((f"{target.name.replace('_', ' ')} (model-generated)", _tile(view[:, self._index])))

    def jpeg(self) -> bytes:
        scan = _tile(self._scan)
        tiles = [("scan", scan)]
        if self._organs:
            wrong = self._found != self._truth
            errors = np.array(scan) // 2
            errors[wrong & (self._found > 0)] = _EXTRA
            errors[wrong & (self._truth > 0)] = _MISSED
            tiles += [
                ("labels", overlay(scan, self._truth, self._organs)),
                ("the model's masks", overlay(scan, self._found, self._organs)),
                ("blue: missed, orange: extra", Image.fromarray(errors)),
            ]
        rows = [tiles + self._whole, *(self._alone[n : n + _COLUMNS] for n in range(0, len(self._alone), _COLUMNS))]
        content = io.BytesIO()
        sheet(rows).save(content, "JPEG", quality=92, subsampling=0)
        return content.getvalue()


def _on(grid: Grid, mask: np.ndarray, subject: Subject) -> np.ndarray:
    return resample(Scan(mask, subject.grid.affine), grid, smooth=False) > 0.5


def _tile(channels: np.ndarray) -> Image.Image:
    return Image.merge("RGB", [grey(one).getchannel(0) for one in np.broadcast_to(channels, (3, *channels.shape[1:]))])
