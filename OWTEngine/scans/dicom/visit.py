"""Read a ``Visit`` from a DICOM file."""

from pathlib import Path

from OWTEngine.scans.dicom.elements import Elements, read_elements
from OWTEngine.scans.stored import reading
from OWTEngine.scans.visit import Visit, first_date, patient_key, without_patient

_DATES = ("AcquisitionDate", "AcquisitionDateTime", "SeriesDate", "StudyDate")  # the nearest to the scan first


def read_visit(path: Path) -> Visit:
    with reading(path):
        found = read_elements(path) or Elements()
    description, name, patient_id = (_decoded(found, key) for key in ("SeriesDescription", "PatientName", "PatientID"))
    date = first_date(*map(found.text, _DATES))
    return Visit(patient_key(patient_id), date, without_patient(description, name, patient_id))


def _decoded(found: Elements, keyword: str) -> str:
    text = found.text(keyword)
    if text.isascii() and text.isprintable():  # the same in every character set, and importing pydicom is slow
        return text
    from pydicom.charset import convert_encodings, decode_bytes

    encodings = convert_encodings(found.text("SpecificCharacterSet").split("\\"))
    return decode_bytes(text.encode("latin-1"), encodings, set())
