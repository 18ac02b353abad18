import pytest

from OWTEngine import segment
from OWTEngine.inference.phase import PHASE_ORGANS, contrast_phase
from Testing.search.drawn import patient


@pytest.mark.parametrize(
    ("means", "phase"),
    [  # aorta, portal vein, cava, kidneys
        ((42, 38, 33, 27, 27), "unenhanced"),
        ((35, 78, 32, 22, 24), "unenhanced"),  # a stent in the portal vein
        ((40, None, None, None, None), "unenhanced"),
        ((349, 175, 75, 119, 117), "arterial"),
        ((272, 175, 75, 119, 117), "arterial"),  # the same from tokens
        ((187, 169, 111, 168, 171), "arterial"),
        ((330, None, None, None, None), "arterial"),
        ((127, 152, 96, 148, 149), "portal venous"),
        ((152, 143, 103, 166, 166), "portal venous"),
        ((242, 236, 203, 102, 85), "portal venous"),
        ((82, 79, 83, 109, 106), "late"),
        ((56, 55, 54, 95, None), "late"),
        ((272, 268, 150, 200, 200), None),  # both are clipped
        ((150, None, 100, 150, 150), None),
        ((73, 33, 34, 33, 39), None),
        ((None, 150, 100, 150, 150), None),
        ((-500, -500, None, None, None), None),
    ],
)
def test_the_phase_follows_the_vessels(means, phase):
    assert contrast_phase(dict(zip(PHASE_ORGANS, means, strict=True))) == phase


def test_no_means_give_no_phase():
    assert contrast_phase({}) is None


def test_segment_tells_the_phase_whichever_organs_are_named():
    assert segment(patient(blood=150), "spleen").contrast_phase == "portal venous"
    assert segment(patient(blood=40), "spleen").contrast_phase == "unenhanced"
