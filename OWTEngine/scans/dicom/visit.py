"""Read a ``Visit`` from a DICOM file."""

import re
from pathlib import Path

from OWTEngine.scans.dicom.elements import Elements, read_elements
from OWTEngine.scans.private import parts_of, without_patient
from OWTEngine.scans.stored import reading
from OWTEngine.scans.visit import Visit, first_date, patient_key

_DATES = ("AcquisitionDate", "AcquisitionDateTime", "SeriesDate", "StudyDate")  # the nearest to the scan first
_NOT_NAMES = re.compile(r"(?i)anon\w*|patient|subject|case|sample|test|unknown|phantom|volunteer|.*\d.*")


def read_visit(path: Path) -> Visit:
    with reading(path):
        found = read_elements(path) or Elements()
    description, name, patient_id = (_decoded(found, key) for key in ("SeriesDescription", "PatientName", "PatientID"))
    date = first_date(*map(found.text, _DATES))
    return Visit(patient_key(patient_id), date, without_patient(description, name, patient_id) or None)


def name_words(path: Path) -> list[str]:
    """The parts of the patient's name, to be kept out of results. A pseudonym has none."""
    with reading(path):
        found = read_elements(path) or Elements()
    name, patient_id = (_decoded(found, key) for key in ("PatientName", "PatientID"))
    words = parts_of(name)
    numbered = words == parts_of(patient_id) and any(map(str.isdigit, name))  # as archives write it: TCGA-BC-A10W
    return [] if numbered else [word for word in words if not _NOT_NAMES.fullmatch(word)]


def _decoded(found: Elements, keyword: str) -> str:
    text = found.text(keyword)
    if text.isascii() and text.isprintable():  # the same in every character set, and importing pydicom is slow
        return text
    from pydicom.charset import convert_encodings, decode_bytes

    encodings = convert_encodings(found.text("SpecificCharacterSet").split("\\"))
    return decode_bytes(text.encode("latin-1"), encodings, set())
