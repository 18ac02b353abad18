"""The quick header reader, against pydicom on the files that pydicom ships and on the shared ones."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom.datadict import keyword_for_tag

from OWTEngine.errors import InputError
from OWTEngine.scans.dicom.elements import KEYWORDS, read_elements
from OWTEngine.scans.dicom.headers import read_header
from OWTEngine.scans.dicom.pixels import read_planes
from OWTEngine.scans.read import read_scan
from Testing.scans.dicom_writer import item, write_series
from Testing.scans.samples import SHARED, assert_same, noise

pytestmark = pytest.mark.filterwarnings("ignore")
EXAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"


def assert_agrees(found, dataset):
    for tag, keyword in KEYWORDS.items():
        element = (dataset.file_meta if tag >> 16 == 2 and hasattr(dataset, "file_meta") else dataset).get_item(tag)
        if element is not None and keyword.endswith("Sequence"):
            for ours, theirs in zip(found.sequences[keyword], dataset[tag].value, strict=True):
                assert_agrees(ours, theirs)
        elif element is None or not element.value:
            assert not found.text(keyword), keyword
        elif isinstance(element.value, bytes):
            assert found.values[keyword] == element.value, keyword
        else:
            assert found.text(keyword) == element.value, keyword


def test_keywords():
    assert {tag: keyword_for_tag(tag) for tag in KEYWORDS} == KEYWORDS


def test_agrees_with_pydicom():
    compared = 0
    for path in [*EXAMPLES.rglob("*"), *SHARED.rglob("*.dcm")]:
        if path.is_file() and (found := read_elements(path)) and "truncated" not in path.name:
            dataset = pydicom.dcmread(path, force=True)
            assert not found.cut_short, path
            assert bool(found.pixels) == ("PixelData" in dataset or "FloatPixelData" in dataset), path
            assert_agrees(found, dataset)
            compared += 1
    assert compared > 100


@pytest.mark.parametrize("kind", ["implicit", "bigendian", "padded", "RLE", "jp2klossless", "jpeg_ls_lossless"])
def test_pixels_that_other_programs_encoded(kind):
    (plane,) = read_planes(read_header(EXAMPLES / f"MR_small_{kind}.dcm").slices, "MR")
    np.testing.assert_array_equal(plane, pydicom.dcmread(EXAMPLES / "MR_small.dcm").pixel_array)


@pytest.mark.parametrize("syntax", [pydicom.uid.ImplicitVRLittleEndian, pydicom.uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize("enhanced", [False, True])
def test_long_headers_with_icons_and_delimited_sequences(tmp_path, syntax, enhanced):
    def edit(dataset, k):
        dataset.private_block(0x0029, "MAKER", create=True).add_new(0x10, "OB", bytes(100_000))
        dataset.IconImageSequence = [item(Rows=2, Columns=2, BitsAllocated=16, PixelData=bytes(8))]
        dataset.ReferencedSeriesSequence = [item(SeriesInstanceUID=f"2.25.{k}")]
        for element in dataset.iterall():
            element.is_undefined_length = element.VR == "SQ"
            for nested in element.value if element.VR == "SQ" else ():
                nested.is_undefined_length_sequence_item = True

    write_series(noise(), tmp_path, syntax=syntax, enhanced=enhanced, edit=edit)
    assert_same(read_scan(tmp_path), noise())


@pytest.mark.parametrize("enhanced", [False, True])
def test_a_damaged_header_gives_a_scan_or_one_line(tmp_path, enhanced):
    path = write_series(noise(shape=(3, 4, 4)), tmp_path, enhanced=enhanced)[0]
    whole, random = path.read_bytes(), np.random.default_rng(0)
    for _ in range(500):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(128, len(whole), 3)] = random.integers(0, 256, 3)
        path.write_bytes(damaged)
        try:
            assert np.isfinite(read_scan(tmp_path).affine).all()
        except InputError as error:
            assert "\n" not in str(error)
