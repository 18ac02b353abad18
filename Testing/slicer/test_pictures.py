import subprocess
import sys

import numpy as np
import pytest
from PIL import Image


@pytest.mark.skipif(sys.platform != "linux", reason="renders through EGL")
def test_the_guides_pictures_show_marks_and_segments(tmp_path):
    """In a process of its own, since the software renderer and torch each bring an LLVM."""
    options = ["-o", tmp_path, "--only", "groups", "segments", "similar"]
    subprocess.run([sys.executable, "-m", "Testing.slicer.pictures", *options], check=True)

    def count(name, test):
        red, green, blue = np.array(Image.open(tmp_path / f"slicer-{name}.png"), int)[:, -700:].transpose(2, 0, 1)
        return np.count_nonzero(test(red, green, blue))

    def yellow(red, green, blue):
        return (red > 200) & (green > 170) & (blue < 80)

    assert count("groups", yellow) > 200 and count("similar", yellow) > 200 and count("segments", yellow) == 0
    assert count("segments", lambda red, green, blue: red > blue + 15) > 20000
