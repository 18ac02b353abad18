"""The panel's part of the speed benchmark: from the click to the views' pixels.

It clicks the real panel, on slicer-core's scene, with a worker that has not been started. The views are resliced by
Slicer's own pipeline but not painted. Alone: ``python -m Testing.benchmarks.panel DATA [SLICES] [--cpu]``.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
import slicer

import OWTEngine
from Testing.benchmarks.clinical import SLICE_MM, clinical_scan
from Testing.slicer.app_standin import qt, scene
from Testing.slicer.user import User, pixels

COLD = "Segment all organs, with the worker's start"


class Pulse:
    """The longest time for which the event loop did not turn."""

    clock = time.perf_counter

    def __init__(self):
        self.longest, self._last, self._timer = 0.0, self.clock(), qt.QTimer()
        self._timer.connect("timeout()", self.beat)
        self._timer.start(5)

    def beat(self):
        now = self.clock()
        self.longest, self._last = max(self.longest, now - self._last), now


def timed(user, action):
    """Seconds until all three views have their pixels, and the longest block of the main thread."""
    pulse, start = Pulse(), time.perf_counter()
    action()
    for view in ("Red", "Green", "Yellow"):
        pixels(view)
    seconds = time.perf_counter() - start
    user.idle()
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


def review_times(user, scan):
    """Of accepting a case and showing the next, once the user has had time to look."""
    with tempfile.TemporaryDirectory() as folder:
        for number in range(3):
            nibabel.Nifti1Image(scan.voxels.T + np.int16(number), scan.affine).to_filename(f"{folder}/{number}.nii")
        OWTEngine.segment_many([folder], Path(folder, "batch"))
        section = user.panel.reviewing
        section.widget.collapsed = False
        user.click(section.open, Path(folder, "batch"))
        times = []
        for _ in range(2):
            time.sleep(len(scan.voxels) / 75)
            times.append(timed(user, lambda: user.click(section.accept)))
        user.click(section.close)
    return times


def panel_times(scan):
    """For each action, what ``timed`` gives in each run."""
    user = User()
    user.add(scan.voxels, scan.affine)
    panel = user.panel
    times = {"First result: the first tick, with the worker's start": [timed(user, lambda: user.tick("liver"))]}
    time.sleep(2)  # the user looks, and the worker decodes the other groups
    names = [name for name in panel.groups.boxes if name != "background"] * 2
    times["A later tick"] = [timed(user, lambda name=name: user.tick(name)) for name in names]
    times["The liver's tick"] = [timed(user, lambda: user.tick("liver")) for _ in range(4)]
    times["The background's tick"] = [timed(user, lambda: user.tick("background")) for _ in range(4)]
    times["All groups"] = [timed(user, lambda: user.click(panel.groups.all))]
    slider = panel.segmenting.threshold
    times["Threshold preview, all organs"] = [timed(user, lambda v=v: user.slide(slider, v)) for v in (30, 40, 60, 50)]
    times["Residual"] = [timed(user, lambda: user.view("residual"))]
    user.view("scan")
    times["Segment all organs, with surfaces"] = [timed(user, user.segment) for _ in range(2)]
    times[COLD] = []
    for _ in range(2):
        user.logic.cancel()
        times[COLD].append(timed(user, user.segment))
    user.logic.masks.segmentation.RemoveClosedSurfaceRepresentation()  # renewing it is Slicer's work, not the panel's
    times["The table, after an edit of the liver"] = [timed_edit(user, slices) for slices in (5, 10, 15)]
    scene.Clear(0)
    times["Accept, and show the next case"] = review_times(user, scan)
    user.quit()
    scene.Clear(0)
    return times


def print_panel(slices, times):
    print(f"\n| In the panel | {slices} slices |\n|---|---|")
    for action, runs in times.items():
        seconds, blocks = zip(*runs, strict=True)
        print(f"| {action} | {1000 * statistics.median(seconds):.0f} ms ({1000 * max(blocks):.0f}) |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("slices", nargs="?", type=int, choices=SLICE_MM, default=150)
    parser.add_argument("--cpu", action="store_true", help="count blocks in processor time, as on a busy machine")
    arguments = parser.parse_args()
    if arguments.cpu:
        Pulse.clock = time.thread_time
    print_panel(arguments.slices, panel_times(clinical_scan(arguments.data, arguments.slices)))


if __name__ == "__main__":
    main()
