"""Unusual but valid NRRD, MetaImage and NIfTI files give the clean file's voxels and geometry."""

import bz2
import gzip
import zlib

import nibabel
import numpy as np
import pytest
import SimpleITK

from OWTEngine.scans.find import find_scans
from OWTEngine.scans.read import read_scan
from Testing.scans.samples import AXIAL, assert_same, noise, read_with_itk, refusal, save

RAW = noise().voxels.tobytes()
TEXT = " ".join(map(str, noise().voxels.flat)).encode() + b"\n"
NRRD = {
    "type": "short",
    "dimension": "3",
    "space": "left-posterior-superior",
    "sizes": "12 10 8",
    "space directions": "(0.8,0,0) (0,0.9,0) (0,0,2.5)",
    "kinds": "domain domain domain",
    "endian": "little",
    "encoding": "raw",
    "space origin": "(-40,-55,-120)",
}
RAS = {"space directions": "(-0.8,0,0) (0,-0.9,0) (0,0,2.5)", "space origin": "(40,55,-120)"}
NRRD_LAYOUTS = {
    "endian in capitals": ({"endian": "Big"}, noise().voxels.byteswap().tobytes()),
    "text": ({"encoding": "ascii"}, TEXT),
    "hex": ({"encoding": "hex"}, RAW.hex().encode()),
    "skipped lines": ({"line skip": "2"}, b"one\ntwo\n" + RAW),
    "skipped bytes": ({"byte skip": "-1"}, b"junk" + RAW),
    "two gzip members": ({"encoding": "gzip"}, gzip.compress(RAW[:500]) + gzip.compress(RAW[500:])),
    "keys named like fields": ({"space:=outer\ntype:=CT\ndata file:=none\nsizes:=big\ncontent": "a"}, RAW),
    "blanks in vectors": ({"space directions": "( 0.8, 0, 0 ) (0, 0.9, 0)  (0, 0, 2.5)"}, RAW),
    "a field's other spelling": ({"space directions": "", "spacedirections": NRRD["space directions"]}, RAW),
    "RAS": ({"space": "RAS", **RAS}, RAW),
    "a list of files": ({"data file": "LIST\n" + "\n".join(f"s{k:02}.raw" for k in range(8))}, None),
    "a pattern of files": ({"data file": "s%02d.raw 0 7 1"}, None),
}
META = {
    "ObjectType": "Image",
    "NDims": "3",
    "BinaryData": "True",
    "BinaryDataByteOrderMSB": "False",
    "CompressedData": "False",
    "TransformMatrix": "1 0 0 0 1 0 0 0 1",
    "Offset": "-40 -55 -120",
    "ElementSpacing": "0.8 0.9 2.5",
    "DimSize": "12 10 8",
    "ElementType": "MET_SHORT",
    "ElementDataFile": "LOCAL",
}
META_LAYOUTS = {
    "plain": ({}, RAW),
    "big-endian": ({"BinaryDataByteOrderMSB": "True"}, noise().voxels.byteswap().tobytes()),
    "text": ({"BinaryData": "False"}, TEXT),
    "a field's name in a value": ({"ObjectType": "Image\nComment = see ElementDataFile"}, RAW),
    "long": ({"ElementType": "MET_LONG"}, noise().voxels.astype("<i4").tobytes()),
    "a list of files": ({"ElementDataFile": "LIST"}, "".join(f"s{k:02}.raw\n" for k in range(8)).encode()),
    "a pattern of files": ({"ElementDataFile": "s%02d.raw 0 7 1"}, b""),
    "compressed, without its size": ({"CompressedData": "True", "ElementDataFile": "all.zraw"}, b""),
}


def write_nrrd(path, changes, body):
    lines = ["NRRD0005", *(f"{key}: {value}" for key, value in (NRRD | changes).items() if value)]
    path.write_bytes("\n".join(lines).encode() + (b"\n" if body is None else b"\n\n" + body))
    return path


def write_meta(path, changes, body, sign=" = "):
    path.write_bytes(
        "".join(f"{key}{sign}{value}\n" for key, value in (META | changes).items() if value).encode() + body
    )
    return path


@pytest.fixture
def folder(tmp_path):
    for k, plane in enumerate(noise().voxels):
        plane.tofile(tmp_path / f"s{k:02}.raw")
    (tmp_path / "all.zraw").write_bytes(zlib.compress(RAW))
    return tmp_path


@pytest.mark.parametrize(("changes", "body"), NRRD_LAYOUTS.values(), ids=NRRD_LAYOUTS)
def test_nrrd(folder, changes, body):
    path = write_nrrd(folder / ("a.nhdr" if body is None else "a.nrrd"), changes, body)
    assert_same(read_with_itk(path), noise())
    assert_same(read_scan(path), noise())


def test_nrrd_in_centimetres(tmp_path):
    changes = {"space directions": "(.08,0,0) (0,.09,0) (0,0,.25)", "space origin": "(-4,-5.5,-12)"}
    assert_same(read_scan(write_nrrd(tmp_path / "a.nrrd", changes | {"space units": '"cm" "cm" "cm"'}, RAW)), noise())


@pytest.mark.parametrize("encoding", ["raw", "bzip2"])
@pytest.mark.parametrize(
    ("space", "directions", "origin", "kinds"),
    [
        ("RAS", "none (-0.8,0,0) (0,-0.9,0) (0,0,2.5)", "(40,55,-120)", "vector domain domain domain"),
        ("RAS", "(-0.8,0,0) (0,-0.9,0) (0,0,2.5) none", "(40,55,-120)", "domain domain domain list"),
        ("RAS", "(-0.8,0,0) (0,-0.9,0) (0,0,2.5) none", "(40,55,-120)", "domain domain domain time"),
        ("LAS", "(0.8,0,0) (0,-0.9,0) (0,0,2.5) none", "(-40,55,-120)", ""),
        ("RAST", "(-0.8,0,0,0) (0,-0.9,0,0) (0,0,2.5,0) (0,0,0,1)", "(40,55,-120,0)", "space space space time"),
    ],
)
def test_frames_of_a_nrrd(tmp_path, encoding, space, directions, origin, kinds):
    frames = np.stack([noise(seed=seed).voxels for seed in range(3)], -1 if kinds.startswith("vector") else 0)
    changes = {"dimension": "4", "sizes": " ".join(map(str, frames.shape[::-1])), "kinds": kinds, "encoding": encoding}
    changes |= {"space": space, "space directions": directions, "space origin": origin}
    path = write_nrrd(tmp_path / "a.seq.nrrd", changes, (bz2.compress if encoding == "bzip2" else bytes)(frames.data))
    refusal(path, "3 frames.*--frame")
    assert_same(read_scan(path, frame=2), noise(seed=2))


@pytest.mark.parametrize("sign", [" = ", ": "])
@pytest.mark.parametrize(("changes", "body"), META_LAYOUTS.values(), ids=META_LAYOUTS)
def test_metaimage(folder, changes, body, sign):
    path = write_meta(folder / "a.mhd", changes, body, sign)
    assert_same(read_with_itk(path), noise())
    assert_same(read_scan(path), noise())


@pytest.mark.parametrize("size", ["", "\nCompressedDataSize = 99"], ids=["absent", "too small"])
@pytest.mark.parametrize("big", [False, True])
def test_compressed_metaimage_whatever_size_it_states(tmp_path, size, big):
    changes = {"CompressedData": f"True{size}", "BinaryDataByteOrderMSB": str(big)}
    body = zlib.compress(noise().voxels.byteswap().tobytes() if big else RAW)
    assert_same(read_scan(write_meta(tmp_path / "a.mha", changes, body)), noise())


def test_what_itk_would_make_up_is_refused(tmp_path):
    refusal(write_meta(tmp_path / "a.mha", {"ElementSpacing": ""}, RAW), "no spacing")
    refusal(write_meta(tmp_path / "a.mha", {"CompressedData": "True"}, zlib.compress(RAW[:999])), "truncated")
    refusal(write_nrrd(tmp_path / "a.nrrd", {"space directions": ""}, RAW), "no orientation")
    refusal(write_nrrd(tmp_path / "a.nrrd", {"space": "3D-right-handed"}, RAW), "no orientation")


@pytest.mark.parametrize("ending", [".seq.nrrd", ".mha", ".nii.gz"])
def test_phases_that_itk_composed(tmp_path, ending):
    images = [SimpleITK.ReadImage(save(noise(seed=seed), tmp_path / "one.mha")) for seed in range(3)]
    SimpleITK.WriteImage(SimpleITK.Compose(images), path := tmp_path / f"a{ending}", True)
    assert_same(read_scan(path, frame=1), noise(seed=1))


def test_a_zero_sform_beside_a_qform(tmp_path):
    header = nibabel.Nifti1Image(noise().voxels.T, AXIAL).header
    header.set_qform(AXIAL, 1)
    header["srow_x"] = header["srow_y"] = header["srow_z"] = header["pixdim"][0] = 0
    header["vox_offset"] = 352
    (path := tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4) + RAW)
    assert_same(read_with_itk(path), noise())
    assert_same(read_scan(path), noise())


@pytest.mark.parametrize(
    "changes",
    [{"vox_offset": 0}, {"magic": b"ni1"}, {"dim": [4, 12, 10, 8, 0, 0, 0, 0]}, {"quatern_d": 1.00001}],
    ids=lambda changes: next(iter(changes)),
)
def test_a_slightly_irregular_nifti_header(tmp_path, changes):
    header = nibabel.Nifti1Image(noise().voxels.T, None).header
    header.set_qform(AXIAL, 1)
    for name, value in ({"vox_offset": 352} | changes).items():
        header[name] = value
    (path := tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4) + RAW)
    assert_same(read_scan(path), noise())


@pytest.mark.parametrize("name", ["a.hdr", "a.img", "a.img.gz", "a.hdr.gz", "a.nii.bz2"])
def test_nifti_in_a_pair_of_files_or_in_bzip2(tmp_path, name):
    nibabel.save(nibabel.Nifti1Image(noise().voxels.T, AXIAL), tmp_path / name)
    assert_same(read_scan(tmp_path / name), noise())
    (source,) = find_scans([tmp_path])
    assert_same(source.read(), noise())


def test_analyze_has_no_orientation(tmp_path):
    nibabel.AnalyzeImage(noise().voxels.T, AXIAL).to_filename(tmp_path / "a.hdr")
    refusal(tmp_path / "a.hdr", "no orientation")
