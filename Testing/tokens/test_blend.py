import numpy as np
import pytest

from OWTEngine.errors import InputError
from OWTEngine.tokens.blend import average
from OWTEngine.tokens.groups import TokenGroup


def ramp(start, size, count, top):
    frame = tuple(slice(first, first + length) for first, length in zip(start, size, strict=True))
    return TokenGroup.quantize(frame, np.linspace(0, top, count)[:, None, None] * np.ones((3, 4)))


FIRST, SECOND = ramp((10, 20, 20), (10, 20, 40), 10, 1), ramp((50, 0, 6), (20, 42, 20), 20, 3)


def test_the_ends_are_the_groups_themselves():
    for weight, group in enumerate((FIRST, SECOND)):
        assert np.allclose(average(FIRST, SECOND, weight).values, group.values, atol=1e-3)
    assert average(FIRST, SECOND, 0).box == FIRST.box


def test_the_frame_has_a_size_between_and_the_first_ones_centre():
    mixed = average(FIRST, SECOND, 0.5)
    assert [side.stop - side.start for side in mixed.box] == [15, 32, 30]
    assert [(side.stop + side.start) / 2 for side in mixed.box] == pytest.approx([15, 30, 40], abs=0.5)
    assert np.allclose(mixed.values[:, 0, 0], np.linspace(0, 2, 15), atol=0.03)


def test_slabs_stay_slabs():
    first, second = ramp((0, 0, 0), (16, 8, 8), 4, 1), ramp((0, 0, 0), (32, 8, 8), 8, 1)
    assert len(average(first, second, 0.5).levels) == 6
    assert len(average(first, second, 1 / 16).levels) == 5  # 17 slices


def test_a_weight_beyond_the_ends_is_refused():
    with pytest.raises(InputError):
        average(FIRST, SECOND, 2)
