"""The quick header reader, against pydicom on generated headers, pydicom's own files and the shared ones."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydicom.datadict import dictionary_VR, keyword_for_tag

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
        elif isinstance(element.value, int):
            assert found.integer(keyword) == element.value, keyword
        else:
            assert found.text(keyword) == element.value, keyword


VALUES = {
    "CS": st.lists(st.text("ABZ_09", min_size=1, max_size=16), max_size=4),
    "DS": st.lists(st.floats(-1e4, 1e4).map("{:.7g}".format), max_size=6),
    "IS": st.integers(-99, 10**6),
    "UI": st.integers(0, 10**30).map("2.25.{}".format),
    "US": st.integers(0, 2**16 - 1),
    "UL": st.lists(st.integers(0, 2**32 - 1), max_size=3),
    "FD": st.lists(st.floats(-1e4, 1e4), max_size=3),
    "LO": st.text("aZ 9^", max_size=20).map(str.strip),
    "OB": st.binary(max_size=20).map(lambda some: some + b"\xfe\xff\xdd\xe0\0\0\0\0"),  # like a delimiter
}
TAGS = [tag for tag in (*KEYWORDS, 0x00081140, 0x00420011, 0x00880200) if tag >> 16 != 2]  # some are not wanted


@st.composite
def datasets(draw, depth=0):
    """Elements in any combination, with sequences and items of defined and undefined length."""
    dataset = pydicom.Dataset()
    for tag in draw(st.lists(st.sampled_from(TAGS), unique=True, min_size=0 if depth else 3, max_size=12 >> depth)):
        if (vr := dictionary_VR(tag)) in VALUES:
            dataset.add_new(tag, vr, draw(VALUES[vr]))
        elif vr == "SQ" and depth < 3:
            dataset.add_new(tag, vr, draw(st.lists(datasets(depth + 1), max_size=3)))
            dataset[tag].is_undefined_length = draw(st.booleans())
    dataset.is_undefined_length_sequence_item = draw(st.booleans())
    return dataset


@settings(max_examples=100, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(datasets(), st.sampled_from(pydicom.uid.UncompressedTransferSyntaxes), st.sampled_from([0, 16_100, 70_000]))
def test_any_header_that_pydicom_writes(tmp_path, dataset, syntax, private_bytes):
    dataset.SOPClassUID = pydicom.uid.CTImageStorage
    dataset.SOPInstanceUID = "2.25.1"
    dataset.private_block(0x0009, "MAKER", create=True).add_new(0x10, "OB", bytes(private_bytes))
    dataset.add_new("PixelData", "OW", b"pixels")
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path := tmp_path / "a.dcm", enforce_file_format=True)
    found = read_elements(path)
    assert not found.cut_short
    assert_agrees(found, pydicom.dcmread(path))
    offset, length = found.pixels
    assert syntax.is_deflated or path.read_bytes()[offset : offset + length] == b"pixels"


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
