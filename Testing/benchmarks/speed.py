"""Every interface beside the floor of reading a scan and writing a mask: ``python -m Testing.benchmarks.speed``.

Each figure is the median of several runs. Peak memory needs Linux.
"""

import argparse
import compileall
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import SimpleITK

import OWTEngine
from Testing.benchmarks.clinical import clinical_ct
from Testing.benchmarks.panel import COLD, panel_times, print_panel
from Testing.benchmarks.timing import median_seconds
from Testing.scans.dicom_writer import write_series

PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))\n"
FLOOR = """
import os, sys, SimpleITK as sitk
path = sys.argv[1]
image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(path) if os.path.isdir(path) else path)
mask = sitk.Image(image.GetSize(), sitk.sitkUInt8)
mask.CopyInformation(image)
sitk.WriteImage(mask, sys.argv[2])
"""
COMMAND = "from OWTEngine.cli import run; run()"
BATCH = 8


def process(repeats, code, *arguments, fresh=None):
    """Seconds and peak MB of a whole Python process. ``fresh`` is a folder to remove after each run."""
    peaks = []

    def run():
        command = [sys.executable, "-c", PEAK + code, *map(str, arguments)]
        peaks.append(int(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1]) * 1024 / 1e6)
        if fresh:
            shutil.rmtree(fresh)

    return median_seconds(run, repeats), max(peaks)


def write_nifti(series, path):
    SimpleITK.WriteImage(SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(series)), path)


def one_scan(path, folder, repeats, panel):
    """``panel`` is the panel's time for the same voxels."""
    out = folder / "mask.nii.gz"
    floor, least = process(repeats, FLOOR, path, out)
    command, peak = process(repeats, COMMAND, "segment", path, "-o", out, "--overwrite")
    python = median_seconds(lambda: OWTEngine.segment(path).save(out), repeats)
    lesions, _ = process(repeats, COMMAND, "segment", path, "-o", out, "--overwrite", "--organs", "all,liver_lesions")
    reconstruct, _ = process(min(repeats - 1, 3), COMMAND, "reconstruct", path, "-o", out, "--overwrite")
    cells = [f"{seconds:.2f} s ({seconds / floor:.1f}x)" for seconds in (command, lesions, python, panel, reconstruct)]
    return floor, [f"{floor:.2f} s, {least:.0f} MB", f"{cells[0]}, {peak:.0f} MB", *cells[1:]]


def many_scans(path, folder, floor):
    """Copies differ in place, so that ``index`` does not take them for one scan."""
    (folder / "many").mkdir()
    image = SimpleITK.ReadImage(path)
    for number in range(BATCH):
        image.SetOrigin((5.0 * number, 0, 0))
        SimpleITK.WriteImage(image, folder / "many" / f"{number}.nii.gz")
    out = folder / "out"
    for name, arguments in {"segment": (folder / "many", "-o", out), "index": (out, folder / "many")}.items():
        seconds, peak = process(3, COMMAND, name, *arguments, fresh=out)
        each = seconds / BATCH
        yield f"| `{name}`, {BATCH} scans | {each:.2f} s a scan ({each / floor:.1f}x) | {peak:.0f} MB |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=150, choices=[60, 150, 1500])
    print("| Scan | Floor | `segment` | With lesions | Python | Panel | `reconstruct` |\n|---|---|---|---|---|---|---|")
    compileall.compile_dir(Path(OWTEngine.__file__).parent, quiet=1)  # as pip does
    slices = parser.parse_args().slices
    with tempfile.TemporaryDirectory() as name:
        folder, scan = Path(name), clinical_ct(slices)
        times = panel_times(scan)
        panel = statistics.median(seconds for seconds, _ in times[COLD])
        write_series(scan, folder / "dicom")
        write_nifti(folder / "dicom", folder / "scan.nii.gz")
        for kind, path in {"DICOM": folder / "dicom", "NIfTI": folder / "scan.nii.gz"}.items():
            floor, cells = one_scan(path, folder, 5 if slices < 1000 else 2, panel)
            print(f"| {slices} slices, {kind} | {' | '.join(cells)} |", flush=True)
        others = list(many_scans(path, folder, floor)) if slices == 150 else []
    seconds, peak = process(5, COMMAND, "--help")
    print(
        "\n| Command | Time | Memory |\n|---|---|---|",
        *others,
        f"| `--help` | {seconds:.2f} s | {peak:.0f} MB |",
        sep="\n",
    )
    print_panel(slices, times)


if __name__ == "__main__":
    main()
