"""Every command beside the floor of reading a scan and writing a mask: ``python -m Testing.benchmarks.speed DATA``.

Each figure is the median of several runs. Peak memory needs Linux.
"""

import compileall
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import SimpleITK

import OWTEngine as owt
from OWTEngine.scans.write import write_picture
from Testing.benchmarks.clinical import SLICE_MM, SOURCES, clinical_scan
from Testing.benchmarks.data import data_parser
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


def process(code, *arguments):
    """Seconds and peak MB of a whole Python process."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", PEAK + code, *map(str, arguments)], capture_output=True, check=True)
    return time.perf_counter() - start, int(done.stdout.split()[-1]) * 1024 / 1e6


class Inputs:
    """One scan as DICOM and as NIfTI, copies of it that lie elsewhere, and a library of those."""

    def __init__(self, scan, folder, count):
        self.dicom, self.many, self.library, self.out = (folder / name for name in ("dicom", "many", "library", "out"))
        self.count = count
        write_series(scan, self.dicom, Modality=scan.modality)
        self.many.mkdir()
        image = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(self.dicom))
        for number in range(count + 1):
            SimpleITK.WriteImage(SimpleITK.CyclicShift(image, (-2 * number, number, 0)), self.many / f"{number}.nii.gz")
        self.scan = (self.many / "0.nii.gz").rename(folder / "scan.nii.gz")
        self.other = self.many / "1.nii.gz"
        process(COMMAND, "index", self.library, self.other)


def features(inputs, modality):
    """Each row's title, the command's arguments, and the same from Python."""
    scan, other, dicom = inputs.scan, inputs.other, inputs.dicom
    many, library, out = inputs.many, inputs.library, inputs.out
    nifti = out / "result.nii.gz"
    tokens = out / "result.owt"

    def segment(source, target, **options):
        flags = [text for name, value in options.items() for text in (f"--{name}", value)]
        return ["segment", source, "-o", target, *flags], lambda: owt.segment(source, **options).save(target)

    yield "`segment`", *segment(scan, nifti)
    yield "`segment`, from DICOM", *segment(dicom, nifti)
    if modality == "CT":
        yield "`segment`, with lesions", *segment(scan, nifti, organs="all,liver_lesions")
    yield "`segment`, the indirect mask", *segment(scan, nifti, mask="indirect")
    yield "`segment`, to STL", *segment(scan, out / "result.stl")
    yield "`segment`, from DICOM to SEG", *segment(dicom, out / "result.dcm")
    yield "`reconstruct`", ["reconstruct", scan, "-o", nifti], lambda: write_picture(owt.reconstruct(scan), nifti)
    yield "`encode`", ["encode", scan, "-o", tokens], lambda: owt.save_tokens(owt.encode(scan), tokens)
    yield "`search`", ["search", library, scan], lambda: owt.Library(library).search(scan)
    blend = ["blend", scan, other, "--organ", "liver", "-o", nifti]
    yield "`blend`", blend, lambda: write_picture(owt.blend(scan, other, "liver"), nifti)
    compare = ["compare", scan, other]
    yield "`compare`", compare, lambda: owt.compare(scan, other).as_json()
    yield "`compare -o`", [*compare, "-o", out], lambda: owt.save_comparison(owt.compare(scan, other), out)
    yield "`segment` of a folder, each scan", ["segment", many, "-o", out], lambda: owt.segment_many([many], out)
    yield "`index`, each scan", ["index", out, many], lambda: owt.index(out, [many])


def timed(inputs, arguments, call, repeats, python):
    """The floor is taken in turns with the command, since a shared machine's speed drifts."""
    source = inputs.dicom if inputs.dicom in arguments else inputs.scan
    floors, runs, calls = [], [], []
    for _ in range(repeats):
        floors.append(process(FLOOR, source, inputs.out.with_name("floor.nii.gz"))[0])
        shutil.rmtree(inputs.out, ignore_errors=True)
        runs.append(process(COMMAND, *arguments))
        shutil.rmtree(inputs.out, ignore_errors=True)
        calls += [median_seconds(call)] if python else []
    floor = statistics.median(floors)
    count = inputs.count if inputs.many in arguments else 1
    seconds, megabytes = zip(*runs, strict=True)
    times = [statistics.median(own) / count for own in (seconds, calls) if own]
    return [f"{floor:.2f} s", f"{max(megabytes):.0f} MB", *(f"{one:.2f} s ({one / floor:.1f}x)" for one in times)]


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--slices", type=int, default=150, choices=SLICE_MM)
    parser.add_argument("--modality", default="CT", choices=SOURCES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="the rows whose title has this text")
    parser.add_argument("--skip", nargs="+", default=[], choices=["python", "panel"])
    arguments = parser.parse_args()
    compileall.compile_dir(Path(owt.__file__).parent, quiet=1)  # as pip does
    scan = clinical_scan(arguments.data, arguments.slices, arguments.modality)
    python = "python" not in arguments.skip
    print(f"| {arguments.modality}, {arguments.slices} slices | Floor | Memory | Command |" + " Python |" * python)
    print("|---" * (4 + python) + "|")
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(scan, Path(folder), BATCH if arguments.slices < 1000 else 2)
        for title, *row in features(inputs, arguments.modality):
            if arguments.only in title:
                print(f"| {title} | {' | '.join(timed(inputs, *row, arguments.repeats, python))} |", flush=True)
    print(f"\n`--help`: {process(COMMAND, '--help')[0]:.2f} s")
    if "panel" not in arguments.skip:
        from Testing.benchmarks.panel import panel_times, print_panel

        print_panel(arguments.slices, panel_times(scan))


if __name__ == "__main__":
    main()
