"""Score one model on one case."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from OWTEngine.evaluation.metrics import dice, mean_square, ssim, surface_dice
from OWTEngine.evaluation.outputs import Output
from OWTEngine.evaluation.perceptual import Perceptual
from OWTEngine.evaluation.strip import Strip
from OWTEngine.evaluation.subject import Subject
from OWTEngine.evaluation.targets import Target

type Row = dict[str, Any]


class Scorer:
    def __init__(self, subject: Subject, tolerance: float, perceptual: Perceptual | None) -> None:
        self._subject = subject
        self._tolerance = tolerance
        self._perceptual = perceptual
        self.view = subject.view(subject.voxels)

    def score(self, output: Output, targets: Sequence[Target], strip: Strip) -> Row:
        """The case's row, with one for each organ in it. What is scored is also drawn on ``strip``."""
        subject = self._subject
        row = {}
        if output.whole is not None:
            drawn = subject.view(output.whole)
            row = self._compare(drawn, self.view) | {"rms": self._rms(output.whole, subject.body)}
            strip.add_whole(drawn)
        organs = {target.name: self._organ(output, target, strip) for target in targets}
        return {"case": subject.case.name, "window": subject.window, "whole": row, "organs": organs}

    def _organ(self, output: Output, target: Target, strip: Strip) -> Row:
        subject = self._subject
        labels = [organ.label for organ in target.organs]
        truth = subject.labels.mask(target.values)
        size = int(np.count_nonzero(truth))
        row: Row = {"counted": target.counted, "labelled": bool(size)}
        for method, mask in (output.lesions if target.nested else output.masks).items():
            found = np.isin(mask, labels)
            prefix = "" if method == "direct" else f"{method}_"
            if size:
                row[f"{prefix}dice"] = dice(found, truth)
                row[f"{prefix}surface_dice"] = surface_dice(found, truth, subject.grid.spacing, self._tolerance)
            if method == "direct":
                row |= self._volumes(int(np.count_nonzero(found)), size)
                if size and (target.counted or target.nested):
                    strip.add_masks(target, found, truth)
        if measured := [one for one in output.measurements if one.label in labels]:
            worst = min(measured, key=lambda one: math.inf if one.quality is None else one.quality)
            row |= {"quality": worst.quality, "mark": worst.mark}
        if size and output.whole is not None:
            row["rms"] = self._rms(output.whole, truth)
        if size and output.alone and target.counted:
            row |= self._alone(output.alone(target.organs), truth, target, strip)
        return row

    def _volumes(self, found: int, labelled: int) -> Row:
        row: Row = {"found": bool(found)} | ({"volume_error": found / labelled - 1} if labelled else {})
        if scan := self._subject.scan:
            row |= {"labelled_ml": labelled * scan.grid.voxel_ml, "found_ml": found * scan.grid.voxel_ml}
        return row

    def _alone(self, picture: np.ndarray, truth: np.ndarray, target: Target, strip: Strip) -> Row:
        subject = self._subject
        drawn = subject.view(picture)
        wanted = subject.view(np.where(truth, subject.voxels, np.float32(subject.window[0])))
        strip.add_alone(target, drawn)
        outside = subject.unit(picture[(picture > subject.window[0]) & ~truth]).sum(dtype=float)
        brightness = subject.unit(subject.voxels[:, truth]).sum(dtype=float)
        return {f"alone_{name}": value for name, value in self._compare(drawn, wanted).items()} | {
            "alone_rms": self._rms(picture, truth),
            "leakage": float(outside / brightness) if brightness else None,
            "black_l2": mean_square(wanted),
            "black_ssim": _ssim(np.zeros_like(wanted), wanted),
        }

    def _compare(self, drawn: np.ndarray, truth: np.ndarray) -> Row:
        row = {"l2": mean_square(drawn - truth), "ssim": _ssim(drawn, truth)}
        return row | (self._perceptual(drawn, truth) if self._perceptual else {})

    def _rms(self, picture: np.ndarray, where: np.ndarray) -> float | None:
        subject = self._subject
        low, high = subject.window
        errors = subject.unit(picture[:, where]) - subject.unit(subject.voxels[:, where])
        return (high - low) * math.sqrt(mean_square(errors)) if errors.size else None


def _ssim(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.mean([ssim(a, b) for a, b in zip(one, other, strict=True)]))
