"""Find the labelled scans in a folder, in any of the layouts that data sets come in."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from OWTEngine.datasets.dataset_json import read_dataset_json
from OWTEngine.datasets.mask_files import PICTURES, SEGMENTS, entries, is_label_map, mask_files, names_in
from OWTEngine.datasets.masks import Mask
from OWTEngine.datasets.names import Key, Numbering, key, spare_copies, tidy
from OWTEngine.errors import InputError
from OWTEngine.organs import BACKGROUND
from OWTEngine.scans.formats import extension, open_volume
from OWTEngine.scans.identity import file_stamp
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.stored import reading

_DICOM_LABEL = r"(?i)_label(\.seg|\.rtstruct)?\.dcm$"
_STAMP_BYTES = 2**14  # read of each file: a case may have a hundred masks


@dataclass(frozen=True)
class LabelledScan:
    """Either path may be missing: ``check_cases`` reports that together with every other fault."""

    name: str
    image: Path
    label: Path  # a label map, a file with named segments, or a folder with one mask for each organ
    organs: Numbering | None = None  # the names in its files, with label values; None where there are numbers alone
    data_set: Path | None = None
    for_training: bool = False  # the data set's own split says so
    # For a case of a batch, which knows how its files are read.
    scan_reader: Callable[[], Scan] | None = field(default=None, repr=False, compare=False)
    mask_reader: Callable[[Scan], Mask] | None = field(default=None, repr=False, compare=False)

    @property
    def is_picture(self) -> bool:
        return extension(self.image, PICTURES) is not None

    @property
    def is_label_map(self) -> bool:
        return not self.mask_reader and is_label_map(self.label)

    def read_scan(self) -> Scan:
        return self.scan_reader() if self.scan_reader else read_scan(self.image)

    def stamp(self) -> str:
        """Text that changes when one of its files does."""
        files = [file for path in (self.image, self.label) for file in (path, *sorted(path.rglob("*")))]
        files += [raw for path in files for raw in _detached(path)]
        return repr(([file_stamp(file, _STAMP_BYTES) for file in files], self.organs))


def find_cases(folder: Path, test: bool = False) -> list[LabelledScan]:
    """The labelled scans in a folder, by name.

    A data set that has a split of its own gives its training cases; with ``test``, its test cases if they have labels.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the labelled scans.")
    if folder.name.startswith("images") and (folder.absolute().parent / "dataset.json").is_file():
        cases = _nnunet(folder.absolute().parent, folder.name.removeprefix("images"))
    elif (folder / "imagesTr").is_dir() or (folder / "imagesTs").is_dir():
        cases = _nnunet(folder, "Ts" if test and (folder / "labelsTs").is_dir() else "Tr")
    else:
        cases = _pairs(folder) or _of_split(_case_folders(folder), folder / "meta.csv", test)
        if (folder / "dataset.json").is_file():
            organs = read_dataset_json(folder / "dataset.json").organs
            cases = [replace(case, organs=organs) if case.is_label_map else case for case in cases]
    if not cases:
        raise InputError(
            f"{folder} holds no labelled scans. Name them NAME_image.nii.gz and NAME_label.nii.gz, or give an nnU-Net, "
            "Decathlon or TotalSegmentator folder, or scans with their .seg.nrrd files."
        )
    return _number_masks([replace(case, data_set=folder) for case in cases])


def named_organs(cases: Sequence[LabelledScan]) -> dict[str, list[int]]:
    """The organs that the cases name, each in one spelling, with their label values."""
    spellings: dict[Key, str] = {}
    organs: dict[str, set[int]] = {}
    for case in cases:
        for name, values in (case.organs or {}).items():
            organs.setdefault(spellings.setdefault(key(name), tidy(name)), set()).update(values)
    return {name: sorted(values) for name, values in organs.items() if name not in (BACKGROUND, "ignore")}


def _detached(path: Path) -> list[Path]:
    """The file with the voxels, where ``path`` is a header alone."""
    try:
        return [open_volume(path).data_file] if extension(path, [".mhd", ".nhdr", ".hdr", ".hdr.gz"]) else []
    except InputError:
        return []


def _join(images: dict[str, Path], labels: dict[str, Path], no_image: Path, no_label: Path) -> list[LabelledScan]:
    """``no_image`` and ``no_label`` name the file that a case lacks, with * for the case's name."""
    return [
        LabelledScan(
            name,
            images.get(name) or no_image.with_name(no_image.name.replace("*", name)),
            labels.get(name) or no_label.with_name(no_label.name.replace("*", name)),
        )
        for name in sorted(images | labels, key=lambda name: f"{name}_")
    ]


def _pairs(folder: Path) -> list[LabelledScan]:
    """NAME_image with NAME_label, and NAME with NAME.seg.nrrd."""
    files = {path.name: path for path in entries(folder) if path.is_dir()} | mask_files(folder)
    files |= {
        re.sub(_DICOM_LABEL, "_label", path.name): path
        for path in entries(folder)
        if re.search(_DICOM_LABEL, path.name)
    }
    images = {name[: -len("_image")]: path for name, path in files.items() if name.lower().endswith("_image")}
    labels: dict[str, Path] = {}
    for name, path in files.items():
        if (case := re.sub(r"(?i)(_label|_image)?\.seg\.nrrd$|_label$", "", name)) != name:
            if labels.setdefault(case, path) != path:
                raise InputError(f"{folder} holds both {labels[case].name} and {path.name}. Keep one.")
            if case in files:
                images.setdefault(case, files[case])
    if len(labels) == 1 and not images and (single := _case_folder(folder)):
        return [single]
    return _join(images, labels, folder / "*_image.nii.gz", folder / "*_label.nii.gz")


def _nnunet(folder: Path, split: str) -> list[LabelledScan]:
    description = read_dataset_json(folder / "dataset.json")
    image_folder = folder / f"images{split}"
    label_folder = folder / f"labels{split}"
    labels = mask_files(label_folder)
    images = {}
    for name, path in mask_files(image_folder).items():
        channel = None if name in labels else re.fullmatch(r"(.+)_(000\d)", name)
        if not channel or int(channel[2]) == description.channel:
            images[channel[1] if channel else name] = path
    cases = _join(images, labels, image_folder / f"*_{description.channel:04}.nii.gz", label_folder / "*.nii.gz")
    return [replace(case, organs=description.organs, for_training=split == "Tr") for case in cases]


def _of_split(cases: list[LabelledScan], meta: Path, test: bool) -> list[LabelledScan]:
    """The test cases of TotalSegmentator's ``meta.csv``, or the others. All, where the folder has one kind alone."""
    if not meta.is_file() or not any(case.label.is_dir() for case in cases):
        return cases
    with reading(meta, csv.Error), meta.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        splits = {row.get("image_id"): row.get("split") for row in csv.DictReader(file, delimiter=";")}
    if not any(splits.values()):
        raise InputError(
            f"{meta} does not say which cases are for testing. Save it with semicolons and the columns image_id and "
            "split, or move it away to use every case."
        )
    cases = [replace(case, for_training=splits.get(case.name) in ("train", "val")) for case in cases]
    return [case for case in cases if (splits.get(case.name) == "test") == test] or cases


def _case_folders(folder: Path) -> list[LabelledScan]:
    """One folder for each case. Once there is one, a folder with a scan or labels alone is an incomplete case."""
    if single := _case_folder(folder):
        return [single]
    found = {path: _case_folder(path) for path in entries(folder) if mask_files(path) or _segmentations(path)}
    if not any(found.values()):
        return []
    return [case or _incomplete(path) for path, case in found.items()]


def _case_folder(folder: Path) -> LabelledScan | None:
    """One scan, with TotalSegmentator's ``segmentations`` folder or one Slicer segmentation."""
    files = mask_files(folder)
    labels = _segmentations(folder)
    scans = [path for path in files.values() if path not in labels and extension(path)]
    scans = [files[name] for name in ("ct", "mri") if name in files] or scans
    return LabelledScan(folder.resolve().name, scans[0], labels[0]) if len(scans) == len(labels) == 1 else None


def _segmentations(folder: Path) -> list[Path]:
    files = [path for name, path in mask_files(folder).items() if name.endswith(SEGMENTS)]
    return files or [path for path in [folder / "segmentations"] if path.is_dir()]


def _incomplete(folder: Path) -> LabelledScan:
    """A case with the path of what its folder lacks."""
    if len(labels := _segmentations(folder)) == 1:
        return LabelledScan(folder.name, folder / "ct.nii.gz", labels[0])
    return LabelledScan(folder.name, folder, folder / "segmentations")


def _number_masks(cases: list[LabelledScan]) -> list[LabelledScan]:
    """Masks and segments have names alone. Each name gets one label value throughout the data set."""
    numbers: dict[Key, int] = {}
    first = 1 + max((max(values) for values in named_organs(cases).values()), default=0)

    def numbered(case: LabelledScan) -> LabelledScan:
        names = _mask_names(case.label)
        return replace(case, organs={name: [numbers.setdefault(key(name), first + len(numbers))] for name in names})

    return [case if case.is_label_map else numbered(case) for case in cases]


def _mask_names(label: Path) -> list[str]:
    try:
        names = names_in(label)
    except InputError:
        return []  # reading the labels raises it again, within the report on all cases
    spare = spare_copies(names)
    return [name for name in names if name not in spare]
