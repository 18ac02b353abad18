"""Organs and lesions made of balls, seen through any scanner, so that every right answer is known."""

import numpy as np
from scipy.spatial.transform import Rotation

from OWTEngine.inference.result import OrganResult
from OWTEngine.inference.view import View
from OWTEngine.organs import ORGANS
from OWTEngine.scans.scan import Grid, Scan
from OWTEngine.studies.follow_up.shapes import Shape, moved

UPRIGHT = np.array([[0.0, 0, 1], [0, -1, 0], [-1, 0, 0]])  # the head, the back and the patient's left, in RAS
NAMED = {organ.name: organ for organ in ORGANS}
LOBES = [((0, 0, 0), 90), ((30, 10, 25), 60), ((-20, 25, -30), 50)]  # centre and diameter: no turn leaves it the same


def motion(degrees=(0, 0, 0), shift=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    matrix[:3, 3] = shift
    return matrix


class Scanner:
    """It sees the body moved by ``matrix``, between two heights about the body's origin."""

    def __init__(self, matrix=None, slice_mm=3.0, heights=(-75, 75)):
        self.matrix = np.eye(4) if matrix is None else matrix
        affine = np.diag([2.5, 2.5, slice_mm, 1])
        affine[:3, 3] = self.matrix[:3, 3] + (-75, -75, heights[0] + slice_mm / 2)
        self.grid = Grid((int(np.ptp(heights) / slice_mm), 61, 61), affine)
        self._places = self.grid.to_ras(np.moveaxis(np.indices(self.grid.shape), 0, -1))
        self.axes = UPRIGHT

    def within(self, balls, points):
        own = moved(points, np.linalg.inv(self.matrix))
        inside = np.zeros(points.shape[:-1], bool)
        for centre, diameter in balls:
            inside |= np.linalg.norm(own - centre, axis=-1) < diameter / 2
        return inside

    def shape(self, balls=LOBES, name="liver", growth=1.0):
        scale = np.cbrt(growth)
        inside = self.within([(scale * np.array(centre), scale * size) for centre, size in balls], self._places)
        labels = Scan(inside * np.uint8(NAMED[name].label), self.grid.affine)
        result = OrganResult.of(NAMED[name], labels, View([self.grid], None))
        return result and Shape(result, self.axes)

    def picture(self, growth=1.0, gain=1.0, seed=0):
        """A CT of a body that is mottled all through, as ``seed`` has it."""
        own = moved(self._places, np.linalg.inv(self.matrix)) / np.cbrt(growth)
        waves = np.random.default_rng(seed).normal(0, 0.1, (3, 12))
        return Scan(np.float32(40 + 15 * gain * np.sin(own @ waves).sum(-1)), self.grid.affine)
