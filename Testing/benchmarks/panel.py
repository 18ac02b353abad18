"""The panel's part of the speed benchmark: from the click to the views' pixels.

It clicks the real panel, on slicer-core's scene, with a worker that has not been started. The views are resliced by
Slicer's own pipeline but not painted. Alone: ``python -m Testing.benchmarks.panel DATA [SLICES] [--cpu]``.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from itertools import chain
from pathlib import Path

import nibabel
import numpy as np
import slicer

from Testing.benchmarks.clinical import SLICE_MM, clinical_scan
from Testing.benchmarks.data import data_parser
from Testing.slicer.app_standin import qt, scene
from Testing.slicer.user import User, pixels, visible_views

COLD = "Segment all organs, with the worker's start"
PEAK = "The worker's peak memory"


class Pulse:
    """The longest time for which the event loop did not turn."""

    clock = time.perf_counter

    def __init__(self):
        self.longest = 0.0
        self._last = self.clock()
        self._timer = qt.QTimer()
        self._timer.connect("timeout()", self.beat)

    def __enter__(self):
        self._timer.start(5)
        return self

    def __exit__(self, *_):
        """If another thread collects a running timer, PyQt frees its slot and lets it fire once more: a crash."""
        self._timer.stop()

    def beat(self):
        now = self.clock()
        self.longest, self._last = max(self.longest, now - self._last), now


def timed(user, action):
    """Seconds until the slice views have their pixels, and the longest block of the main thread."""
    with Pulse() as pulse:
        start = time.perf_counter()
        action()
        for view in visible_views():
            if view.IsA("vtkMRMLSliceNode"):
                pixels(view.GetLayoutName())
        seconds = time.perf_counter() - start
        user.settle()
    return seconds, pulse.longest


def timed_edit(user, slices):
    """From the end of a stroke that erases the liver's lowest slices, until the table has its new mean."""
    segmentation = user.logic.masks.segmentation
    image = segmentation.GetSegmentation().GetSegment("liver").GetRepresentation("Binary labelmap")
    slicer.util.arrayFromSegmentInternalBinaryLabelmap(segmentation, "liver")[:slices] = 0
    image.Modified()
    earlier = user.logic.masks.rows[0]["volume_ml"]

    def followed():
        row = user.logic.masks.rows[0]
        return row["volume_ml"] != earlier and row.get("mean_intensity") is not None

    times = timed(user, lambda: user.until(followed))
    user.wait()
    return times


def scan_times(user):
    """Of ticks, previews and segments."""
    panel = user.panel
    yield "First result: the first tick, with the worker's start", [timed(user, lambda: user.tick("liver"))]
    time.sleep(2)  # the user looks, and the worker decodes the other groups
    names = [name for name in panel.groups.boxes if name != "background"] * 2
    yield "A later tick", [timed(user, lambda name=name: user.tick(name)) for name in names]
    yield "The liver's tick", [timed(user, lambda: user.tick("liver")) for _ in range(4)]
    yield "The background's tick", [timed(user, lambda: user.tick("background")) for _ in range(4)]
    yield "All groups", [timed(user, lambda: user.click(panel.groups.all))]
    slider = panel.segmenting.threshold
    yield "Threshold preview, all organs", [timed(user, lambda v=v: user.slide(slider, v)) for v in (30, 40, 60, 50)]
    yield "Residual", [timed(user, lambda: user.view("residual"))]
    user.view("scan")
    yield "Segment all organs, with surfaces", [timed(user, user.segment) for _ in range(2)]


def search_times(user, library):
    """In a library of one case, whose scan is as large as the query."""
    section = user.panel.searching
    section.widget.collapsed = False
    user.click(section.choose, library)
    user.logic.tick(["liver"])
    user.settle()
    yield "Find similar", [timed(user, lambda: user.click(section.find)) for _ in range(3)]
    yield "Open a match", [timed(user, lambda: user.click_row(section.table, 0))]
    yield "A step of the blend slider", [timed(user, lambda v=v: user.slide(section.weight, v)) for v in (20, 40, 80)]
    user.click(section.close)


def compare_times(user, scan):
    section = user.panel.following
    section.widget.collapsed = False
    other = slicer.util.addVolumeFromArray(scan.voxels, scan.affine @ np.diag([0.95, 0.95, 1, 1]), "earlier")
    user.idle()
    user.choose(section.other, "earlier")
    yield "Compare with another volume", [timed(user, lambda: user.click(section.compare))]
    user.click(section.close)
    scene.RemoveNode(other)


def restart_times(user):
    user.click(user.panel.groups.all)
    user.logic.cancel()
    yield COLD, [timed(user, user.segment)]
    user.logic.masks.segmentation.RemoveClosedSurfaceRepresentation()  # renewing it is Slicer's work, not the panel's
    yield "The table, after an edit of the liver", [timed_edit(user, slices) for slices in (5, 10, 15)]


def review_times(user, batch, slices):
    """Of accepting a case and showing the next, once the user has had time to look."""
    scene.Clear(0)
    section = user.panel.reviewing
    section.widget.collapsed = False
    user.click(section.open, batch)
    time.sleep(slices / 75)
    yield "Accept, and show the next case", [timed(user, lambda: user.click(section.accept))]


def store(scan, folder):
    """A batch of two copies of the scan, and a library of one."""
    paths = [folder / "1.nii", folder / "2.nii"]
    for number, path in enumerate(paths, 1):
        affine = scan.affine @ np.diag([1 + number / 20, 1, 1, 1])
        nibabel.Nifti1Image(scan.voxels.T, affine).to_filename(path)
    for arguments in (["segment", *paths, "-o", folder / "batch"], ["index", folder / "library", paths[0]]):
        subprocess.run([sys.executable, "-m", "OWTEngine", *arguments], check=True, capture_output=True)


def peak_mb(process):
    """The most memory that a running process has had. It needs Linux."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def panel_times(scan):
    """For each action, what ``timed`` gives in each run; and under ``PEAK``, megabytes."""
    times = {}
    peak = 0.0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store(scan, folder)
        user = User()
        user.add(scan.voxels, scan.affine)
        for action, runs in chain(
            scan_times(user),
            search_times(user, folder / "library"),
            compare_times(user, scan),
            restart_times(user),
            review_times(user, folder / "batch", len(scan.voxels)),
        ):
            times[action] = runs
            processes = filter(None, [user.logic.jobs.worker.process, user.logic.review.jobs.worker.process])
            peak = max(peak, *map(peak_mb, processes))
        user.quit()
    scene.Clear(0)
    return times | {PEAK: peak}


def print_panel(slices, times):
    print(f"\n| In the panel | {slices} slices |\n|---|---|")
    for action, runs in times.items():
        if action != PEAK:
            seconds, blocks = zip(*runs, strict=True)
            print(f"| {action} | {1000 * statistics.median(seconds):.0f} ms ({1000 * max(blocks):.0f}) |")
    print(f"| {PEAK} | {times[PEAK]:.0f} MB |")


def main():
    parser = data_parser(__doc__)
    parser.add_argument("slices", nargs="?", type=int, choices=SLICE_MM, default=150)
    parser.add_argument("--cpu", action="store_true", help="count blocks in processor time, as on a busy machine")
    arguments = parser.parse_args()
    if arguments.cpu:
        Pulse.clock = time.thread_time
    print_panel(arguments.slices, panel_times(clinical_scan(arguments.data, arguments.slices)))


if __name__ == "__main__":
    main()
