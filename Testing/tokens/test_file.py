import gzip
from dataclasses import replace

import numpy as np
import pytest

from OWTEngine import InputError, load_tokens, reconstruct, save_tokens, segment


@pytest.fixture
def stored(chest_case, tmp_path):
    save_tokens(chest_case.tokens, tmp_path / "case.owt")
    return tmp_path / "case.owt"


def test_a_token_file_gives_the_same_masks_and_pictures(chest_case, stored):
    for make in (lambda case: segment(case).mask, reconstruct, lambda case: reconstruct(case, "liver")):
        ours, theirs = make(chest_case), make(stored)
        np.testing.assert_array_equal(theirs.voxels, ours.voxels)
        np.testing.assert_array_equal(theirs.affine, ours.affine)


def test_the_indirect_mask_needs_the_scan(stored):
    with pytest.raises(InputError, match="Give the scan itself"):
        segment(stored, mask="indirect")


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[: len(b) // 2], lambda b: b[:-6] + bytes(6), lambda b: b"", lambda b: gzip.compress(b"[1]\n")],
    ids=["truncated", "checksum", "empty", "other"],
)
def test_a_damaged_file_is_refused(stored, damage):
    stored.write_bytes(damage(stored.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        load_tokens(stored)


def test_a_newer_file_is_refused(stored):
    stored.write_bytes(gzip.compress(gzip.decompress(stored.read_bytes()).replace(b'"version": 2', b'"version": 3'), 1))
    with pytest.raises(InputError, match="newer"):
        load_tokens(stored)


def test_only_the_model_that_made_the_tokens_decodes_them(chest_case):
    for model in (None, "ct"):
        with pytest.raises(InputError, match="another model"):
            segment(replace(chest_case.tokens, model="0" * 64), model=model)
