"""What a paper model does on labelled scans: its thresholded masks, and what goes with a dropped group."""

import argparse
from pathlib import Path

import numpy as np

import OWTEngine
from OWTEngine.datasets.labels import read_labels
from OWTEngine.datasets.layouts import find_cases
from OWTEngine.evaluation.metrics import dice
from OWTEngine.inference.demo import sample_scan
from OWTEngine.inference.pictures import grey, overlay, plane, sheet
from OWTEngine.scans.resample import resample

ROWS = {
    "dice": "Dice of the group's thresholded reconstruction",
    "volume": "That mask's volume, % of the label's",
    "kept": "The organ's brightness with all groups, % of the scan's",
    "dropped": "The same, with its group dropped",
    "found": "The same, in the part of it that the model found",
    "others": "The other organs' brightness then, % of what it was",
    "change": "Their mean change then, HU",
}


def measure(model, labelled):
    """One row for each organ. Brightness is counted from the window's lower end, within the labels."""
    case = OWTEngine.open_case(labelled.image, model)
    description = case.model.description
    labels = read_labels(labelled, case.scan)
    truths = {organ: labels.mask(description.trained_labels()[organ.name]) for organ in description.organs}
    low, high = case.tokens.window
    scan = case.scan.voxels.clip(low, high).astype(np.float32) - low
    masks = case.mask(description.organs).voxels
    whole = case.picture(description.groups).voxels - np.float32(low)
    for organ, truth in truths.items():
        rest = case.picture([group for group in description.groups if group != organ]).voxels - np.float32(low)
        others = np.any([mask for other, mask in truths.items() if other != organ], 0)
        found = truth & (masks == organ.label)
        yield [
            100 * dice(masks == organ.label, truth),
            100 * np.count_nonzero(masks == organ.label) / np.count_nonzero(truth),
            100 * whole[truth].sum() / scan[truth].sum(),
            100 * rest[truth].sum() / scan[truth].sum(),
            100 * rest[found].sum() / scan[found].sum(),
            100 * rest[others].sum() / whole[others].sum(),
            np.abs(rest - whole)[others].mean(),
        ]


def table(model, data):
    organs = OWTEngine.load_model(model).description.organs
    means = np.mean([list(measure(model, labelled)) for labelled in find_cases(data, test=True)], 0)
    print("| |", " | ".join(organ.title for organ in organs), "| Mean |")
    print("|---" * (len(organs) + 2) + "|")
    for title, values in zip(ROWS.values(), means.T, strict=True):
        print("|", title, "|", " | ".join(f"{value:.1f}" for value in [*values, values.mean()]), "|")


def picture(model, scan, pixels=200):
    """The slice that shows the most of the most organs: each group alone, and all groups but each."""
    case = OWTEngine.open_case(scan, model)
    grid, window = case.tokens.grid, case.tokens.window
    organs = case.groups[1:]
    masks = case.mask(organs, grid=grid).voxels
    areas = np.array([(masks == organ.label).sum((1, 2)) for organ in organs])
    centre = (np.array(grid.shape) - 1) / 2
    centre[0] = np.sqrt(areas / areas.max(1, keepdims=True).clip(1)).sum(0).argmax()
    section = plane(grid.to_ras(centre), (grid.spacing * grid.shape)[1:].max(), pixels, body=grid)

    def drawn(groups):
        return grey(case.picture(groups, section).voxels[0], window)

    base = grey(resample(case.scan, section, window=window)[0])
    alone = [(f"{organ.title} alone", drawn([organ])) for organ in organs]
    without = [(f"Without {organ.name}", drawn([g for g in case.groups if g != organ])) for organ in organs]
    outlined = overlay(base, case.mask(organs, grid=section).voxels[0], organs)
    return sheet([[("Scan", base), *alone, ("Masks", outlined)], [("All groups", drawn(case.groups)), *without]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path, nargs="?", help="labelled scans, for the table")
    parser.add_argument("--picture", type=Path, metavar="PNG")
    parser.add_argument("--scan", type=Path, default=sample_scan(), help="for the picture; default: the sample CT")
    arguments = parser.parse_args()
    if arguments.data:
        table(arguments.model, arguments.data)
    if arguments.picture:
        picture(arguments.model, arguments.scan).save(arguments.picture, optimize=True)
