"""Write a scan as a valid CT or MR DICOM series, for tests and benchmarks."""

import copy
from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import format_number_as_ds

PATIENT_NAME, PATIENT_ID = "Quixote^Dulcinea", "MRN7731905"


def decimals(values):
    return [format_number_as_ds(float(value)) for value in values]


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def write_series(
    scan,
    folder,
    *,
    keep=None,
    rescale=lambda k: (1, -1024),
    signed=True,
    syntax=uid.ExplicitVRLittleEndian,
    enhanced=False,
    name="IM{k:04d}.dcm",
    edit=None,
    **elements,
):
    """Write one file for each slice and return the paths. Shear between slices becomes gantry tilt.

    keep: the slices to write, in this order (all by default). rescale: k -> (slope, intercept).
    syntax: any that pydicom can encode. enhanced: one multi-frame file instead. name: may hold folders.
    edit(dataset, k): a last change to each file. elements: DICOM keywords, such as SeriesNumber=3 or Modality="MR".
    """
    lps = np.diag([-1, -1, 1, 1]) @ scan.affine
    thickness, *spacing = scan.grid.spacing
    keep = list(range(len(scan.voxels)) if keep is None else keep)
    common = _common(scan, elements.get("Modality", scan.modality or "CT"), signed, enhanced)
    common.update(elements)
    orientation = decimals([*lps[:3, 0] / spacing[1], *lps[:3, 1] / spacing[0]])

    def groups(k):
        slope, intercept = decimals(rescale(k))
        return {
            "PlanePositionSequence": item(ImagePositionPatient=decimals((lps @ [0, 0, k, 1])[:3])),
            "PixelValueTransformationSequence": item(RescaleSlope=slope, RescaleIntercept=intercept, RescaleType="HU"),
        }

    def stored(k):
        slope, intercept = rescale(k)
        return np.rint((scan.voxels[k].astype(float) - intercept) / slope).astype("<i2" if signed else "<u2")

    shared = {
        "PlaneOrientationSequence": item(ImageOrientationPatient=orientation),
        "PixelMeasuresSequence": item(PixelSpacing=decimals(spacing), SliceThickness=decimals([thickness])[0]),
    }
    paths = []
    for number, k in enumerate(keep[:1] if enhanced else keep, 1):
        dataset = copy.deepcopy(common)
        dataset.SOPInstanceUID, dataset.InstanceNumber = uid.generate_uid(), number
        if enhanced:
            dataset.NumberOfFrames = len(keep)
            dataset.SharedFunctionalGroupsSequence = [item(**{key: [value] for key, value in shared.items()})]
            dataset.PerFrameFunctionalGroupsSequence = [
                item(**{key: [value] for key, value in groups(frame).items()}) for frame in keep
            ]
        else:
            for group in (*shared.values(), *groups(k).values()):
                dataset.update(group)
        pixels = np.stack([stored(frame) for frame in keep]) if enhanced else stored(k)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if syntax.is_compressed else syntax
        dataset.add_new("PixelData", "OW", (pixels if syntax.is_little_endian else pixels.byteswap()).tobytes())
        if syntax.is_compressed:
            dataset.compress(syntax)
        if edit:
            edit(dataset, k)
        paths.append(Path(folder, name.format(k=k)))
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def _common(scan, modality, signed, enhanced):
    classes = {
        "CT": (uid.CTImageStorage, uid.EnhancedCTImageStorage),
        "MR": (uid.MRImageStorage, uid.EnhancedMRImageStorage),
    }
    dataset = item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=classes.get(modality, classes["CT"])[enhanced],
        Modality=modality,
        ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
        PatientName=PATIENT_NAME,
        PatientID=PATIENT_ID,
        PatientBirthDate="",
        PatientSex="",
        PatientPosition="HFS",
        StudyInstanceUID=uid.generate_uid(),
        StudyID="1",
        StudyDate="20240102",
        StudyTime="120000",
        AccessionNumber="",
        ReferringPhysicianName="",
        Manufacturer="",
        SeriesInstanceUID=uid.generate_uid(),
        SeriesNumber=2,
        AcquisitionNumber=1,
        FrameOfReferenceUID=uid.generate_uid(),
        PositionReferenceIndicator="",
        Rows=scan.voxels.shape[1],
        Columns=scan.voxels.shape[2],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=int(signed),
    )
    if modality == "MR":
        dataset.update({"ScanningSequence": "SE", "SequenceVariant": "NONE", "MRAcquisitionType": "2D"})
        dataset.update(dict.fromkeys(("ScanOptions", "RepetitionTime", "EchoTime", "EchoTrainLength")))
    else:
        dataset.KVP = None
    return dataset
