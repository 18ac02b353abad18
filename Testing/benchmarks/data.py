"""The folder of scans that a benchmark is given. docs/benchmarks.md says what it holds."""

import argparse
import runpy
from pathlib import Path

from OWTEngine import read_scan


def data_parser(description):
    """A parser whose first argument is that folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder of scans: see docs/benchmarks.md")
    return parser


def images(data, pattern):
    """The paths of the scans whose names match, as in ``ct/test/*``."""
    paths = sorted(data.glob(f"{pattern}_image.nii.gz"))
    if not paths:
        raise SystemExit(f"{data} holds no {pattern}_image.nii.gz. docs/benchmarks.md says what it must hold.")
    return paths


def labels_of(image):
    return read_scan(image.with_name(image.name.replace("_image", "_label")))


def labelled(data, pattern):
    """Each matching scan, with the voxels of its labels."""
    for path in images(data, pattern):
        yield read_scan(path), labels_of(path).voxels


def beside(data, name):
    path = data.resolve().parent / name
    if not path.exists():
        raise SystemExit(f"{path} is missing. docs/benchmarks.md says what must lie beside {data}.")
    return path


def read_alterations(data):
    """The functions that alter a patient, by name. Training uses none of them."""
    return runpy.run_path(str(beside(data, "cases/anatomy.py")))
