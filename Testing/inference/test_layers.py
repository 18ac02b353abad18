import numpy as np

from OWTEngine.inference.pieces import main_part
from OWTEngine.organs import Organ


def test_specks_go_and_a_pair_of_organs_stays():
    inside = np.zeros((5, 5, 80), bool)
    inside[:, :, :10] = inside[:, :, 12:15] = inside[:, :, 70:78] = inside[0, 0, 18] = True

    def kept(name):
        return main_part(inside, np.full(3, 2.0), Organ(name, 1).single)[0, 0, [0, 12, 18, 70]].tolist()

    assert kept("liver") == [True, True, False, False]
    assert kept("kidneys") == kept("lungs") == [True, True, False, True]
