"""DICOM: headers to slices, slices to series, a series to a volume, and masks to and from SEG and RTSTRUCT."""

import warnings

# These warnings quote header values, which may identify the patient.
warnings.filterwarnings("ignore", module="pydicom")
