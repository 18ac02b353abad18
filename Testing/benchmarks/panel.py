"""The panel's part of the speed benchmark: from the click to the views' pixels.

It clicks the real panel, on slicer-core's scene, with a worker that has not been started. The views are resliced by
Slicer's own pipeline but not painted.
"""

import time

from Testing.slicer.app_standin import qt, scene
from Testing.slicer.user import User, pixels

COLD = "Segment all organs, with the worker's start"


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


def panel_times(scan):
    """For each action, what ``timed`` gives in each run."""
    user = User()
    user.add(scan.voxels, scan.affine)
    panel = user.panel
    times = {"First result: the first tick, with the worker's start": [timed(user, lambda: user.tick("liver"))]}
    time.sleep(1)  # the user looks, and the worker decodes the other groups
    names = [*panel.groups.boxes][1:] * 4
    times["A later tick"] = [timed(user, lambda name=name: user.tick(name)) for name in names]
    times["All groups"] = [timed(user, lambda: user.click(panel.groups.all))]
    slider = panel.segmenting.threshold
    times["Threshold preview, all organs"] = [timed(user, lambda v=v: user.slide(slider, v)) for v in (30, 40, 60, 50)]
    times["Residual"] = [timed(user, lambda: user.view("residual"))]
    user.view("scan")
    times["Segment all organs, with surfaces"] = [timed(user, user.segment) for _ in range(2)]
    times[COLD] = []
    for _ in range(3):
        user.logic.cancel()
        times[COLD].append(timed(user, user.segment))
    user.quit()
    scene.Clear(0)
    return times
