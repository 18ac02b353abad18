"""Every interface beside the floor of reading a scan and writing a mask: ``python -m Testing.benchmarks.speed``.

Each figure is the median of several runs. Peak memory needs Linux.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import SimpleITK

import OWTEngine
from Testing.benchmarks.clinical import clinical_ct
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
COMMAND = "from OWTEngine.cli import main; raise SystemExit(main())"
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


def one_scan(path, folder, repeats):
    out = folder / "mask.nii.gz"
    floor, _ = process(repeats, FLOOR, path, out)
    command, peak = process(repeats, COMMAND, "segment", path, "-o", out)
    python = median_seconds(lambda: OWTEngine.segment(path).save(out), repeats)
    reconstruct, _ = process(1, COMMAND, "reconstruct", path, "-o", out)
    cells = [f"{floor:.2f} s", f"{command:.2f} s ({command / floor:.1f}x)", f"{peak:.0f} MB", f"{python:.2f} s"]
    return floor, [*cells, f"{reconstruct:.2f} s"]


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
    parser.add_argument("--slices", type=int, nargs="+", default=[60, 150, 1500], choices=[60, 150, 1500])
    print("| Scan | Floor | `segment` | Its memory | Python | `reconstruct` |\n|---|---|---|---|---|---|")
    others = []
    for slices in parser.parse_args().slices:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_series(clinical_ct(slices), folder / "dicom")
            write_nifti(folder / "dicom", folder / "scan.nii.gz")
            for kind, path in {"DICOM": folder / "dicom", "NIfTI": folder / "scan.nii.gz"}.items():
                floor, cells = one_scan(path, folder, 5 if slices < 1000 else 2)
                print(f"| {slices} slices, {kind} | {' | '.join(cells)} |", flush=True)
            if slices == 150:
                others += many_scans(path, folder, floor)
    seconds, peak = process(5, COMMAND, "--help")
    print(
        "\n| Command | Time | Memory |\n|---|---|---|",
        *others,
        f"| `--help` | {seconds:.2f} s | {peak:.0f} MB |",
        sep="\n",
    )


if __name__ == "__main__":
    main()
