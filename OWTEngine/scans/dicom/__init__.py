"""DICOM: headers to slices, slices to series, a series to a volume, and a mask to a segmentation object."""

import warnings

# These warnings quote header values, which may identify the patient.
warnings.filterwarnings("ignore", module="pydicom|highdicom")
