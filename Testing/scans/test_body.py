import numpy as np
import pytest

from OWTEngine.scans.body import Framing, prepare
from OWTEngine.scans.scan import Scan
from Testing.phantoms import phantom

CT = Framing((6, 4, 4), (-125, 275))


def test_the_grid_fits_the_body_and_leaves_out_the_table():
    scan, _ = phantom()
    plain, _ = prepare(scan, CT)
    voxels = np.pad(scan.voxels, ((0, 0), (0, 30), (0, 0)), constant_values=-1000)
    voxels[:, 85] = 500
    with_table, _ = prepare(Scan(voxels, scan.affine), CT)
    assert plain.voxels.shape[1] < scan.voxels.shape[1]
    np.testing.assert_allclose(with_table.voxels, plain.voxels, atol=1e-5)


def test_a_fixed_field_is_centred_on_the_body():
    image, _ = prepare(phantom()[0], Framing((6, 4, 4), (-125, 275), field=(100, 120)))
    assert image.voxels.shape[1:] == (100, 120)
    np.testing.assert_allclose(np.argwhere(image.voxels > 0.05).mean(0)[1:], (49.5, 59.5), atol=1.5)


def test_mr_gives_one_image_whatever_its_scale_and_its_air():
    scan, _ = phantom()
    voxels = (scan.voxels + 200).clip(0)
    image, window = prepare(Scan(voxels, scan.affine), Framing((6, 4, 4)))
    other, larger = prepare(Scan(np.pad(voxels * 7.0, 9), scan.affine), Framing((6, 4, 4)))
    np.testing.assert_allclose(other.voxels, image.voxels, atol=1e-4)
    np.testing.assert_allclose(larger, np.multiply(window, 7), rtol=1e-4)


@pytest.mark.parametrize("kind", ["subtraction", "padding"])
def test_values_below_an_mrs_air_do_not_move_its_window(kind):
    scan = phantom()[0]
    mr = (scan.voxels + 120.0).clip(0)
    negative = mr.copy()
    if kind == "subtraction":
        negative[:, 20, 20:40] = np.linspace(-300, -20, 20)
    else:
        negative[:, :, 0] = -1024
    clean, window = (prepare(Scan(voxels, scan.affine), Framing((6, 4, 4)))[1] for voxels in (mr, negative))
    assert window == pytest.approx(clean, rel=0.02)
