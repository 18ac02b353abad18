"""The panel on a 512 x 512 x 150 CT, from the click to the views' pixels: ``python -m Testing.benchmarks.panel``.

It clicks the real panel, on slicer-core's scene, with a worker that has not been started. The views are resliced by
Slicer's own pipeline but not painted.
"""

import argparse
import statistics
import time

from Testing.benchmarks.clinical import SLICE_MM, clinical_ct
from Testing.slicer.app_standin import qt
from Testing.slicer.user import User, pixels


class Pulse:
    """The longest time for which the event loop did not turn."""

    def __init__(self):
        self.longest, self._last, self._timer = 0.0, time.perf_counter(), qt.QTimer()
        self._timer.connect("timeout()", self._beat)
        self._timer.start(5)

    def _beat(self):
        now = time.perf_counter()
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=150, choices=SLICE_MM)
    scan, user = clinical_ct(parser.parse_args().slices), User()
    user.add(scan.voxels, scan.affine)
    panel = user.panel
    times = {"First result: the first tick, with the worker's start": [timed(user, lambda: user.tick("liver"))]}
    time.sleep(1)  # the user looks, and the worker decodes the other groups
    names = [*panel.groups.boxes][1:] * 2
    times["A later tick"] = [timed(user, lambda name=name: user.tick(name)) for name in names]
    times["All groups"] = [timed(user, lambda: user.click(panel.groups.all))]
    slider = panel.segmenting.threshold
    times["Threshold preview, all organs"] = [timed(user, lambda v=v: user.slide(slider, v)) for v in (30, 40, 60, 50)]
    times["Residual"] = [timed(user, lambda: user.view("residual"))]
    user.view("scan")
    times["Segment all organs, with surfaces"] = [timed(user, user.segment) for _ in range(2)]
    user.logic.cancel()
    times["Segment all organs, with the worker's start"] = [timed(user, user.segment)]
    user.quit()

    print("| Action | Median | Slowest | Longest block of the main thread |\n|---|---|---|---|")
    for action, runs in times.items():
        seconds, blocks = zip(*runs, strict=True)
        figures = statistics.median(seconds), max(seconds), max(blocks)
        print(f"| {action} | {' | '.join(f'{1000 * figure:.0f} ms' for figure in figures)} |")


if __name__ == "__main__":
    main()
