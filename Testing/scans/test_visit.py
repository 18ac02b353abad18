import datetime

import numpy as np
import pytest

from OWTEngine.scans.private import without_patient
from OWTEngine.scans.read import read_scan
from OWTEngine.scans.scan import Scan
from OWTEngine.scans.visit import Visit, first_date, patient_key
from Testing.scans.dicom_writer import PATIENT_ID, write_series

SCAN = Scan(np.zeros((5, 8, 8), np.int16), np.diag([2.0, 2, 3, 1]))


def visit_of(folder, **elements):
    write_series(SCAN, folder, **elements)
    return read_scan(folder).visit


def test_scans_of_one_patient_share_a_key_that_shows_nowhere(tmp_path):
    first = visit_of(tmp_path / "a", StudyDate="20240105", SeriesDate="20240106", SeriesDescription="Portal 3 mm")
    assert (first.date, first.description) == (datetime.date(2024, 1, 6), "Portal 3 mm")
    assert first.same_patient(visit_of(tmp_path / "b", enhanced=True)) is True
    assert first.same_patient(visit_of(tmp_path / "c", PatientID="MRN1")) is False
    assert first.same_patient(Visit()) is None
    assert PATIENT_ID not in first.patient
    assert first.patient not in repr(first)


@pytest.mark.parametrize("text", ["", " ", "anonymous", "ANON", "Anonymized", "N/A", "000000", "123456", "Patient_ID"])
def test_a_placeholder_is_no_patient(text):
    assert patient_key(text) is None


def test_numbered_pseudonyms_are_patients():
    assert len({patient_key(text) for text in ("anon1", "anon2", "1", "Patient 1", "1-1", "11")} - {None}) == 6


@pytest.mark.parametrize("character_set", ["ISO_IR 100", "ISO_IR 192"])
def test_the_description_is_decoded_and_loses_the_patients_name(tmp_path, character_set):
    text = f"QUIXOTE {PATIENT_ID} Leber venös"
    assert visit_of(tmp_path, SpecificCharacterSet=character_set, SeriesDescription=text).description == "Leber venös"


@pytest.mark.parametrize(
    ("text", "name", "patient_id"),
    [("Liver LI", "Li^Wei", ""), ("Liver Smith", "SMITH-JONES^Ann", ""), ("Liver12345", "", "12345")],
)
def test_each_part_of_a_name_is_taken_out(text, name, patient_id):
    assert without_patient(f"{text} 120 kV", name, patient_id) == "Liver 120 kV"


@pytest.mark.parametrize(
    ("text", "name", "rest"),
    [
        *((f"Liver {joined}", "Li^Wei", "Liver") for joined in ("LiWei", "WEILI", "liwei")),
        ("KIMCT portal", "Kim^Al", "CT portal"),
        ("LuNg venous", "Ng^Lu", "venous"),
        ("Head scan", "Head^An", "scan"),
        *((f"{spelt} 5 mm", "Müller^Zoë", "5 mm") for spelt in ("MUELLER", "MullerZoe", "Mu\u0308ller", "MÜLLER")),
        ("CTKIM WLI liweixyz", "Kim^Li^Wei", "CT xyz"),
        ("García José", "GARCIA^JOSE", ""),
        ("Lukasz Walesa", "Wałęsa^Łukasz", ""),
        ("Müller Weiß Soren", "Mueller-Weiss^Søren", ""),
        ("김철수CT", "김^철수", "CT"),
        ("王伟CT", "王^伟", "CT"),
    ],
)
def test_a_name_is_found_however_it_was_typed(text, name, rest):
    assert without_patient(text, name, "") == rest


@pytest.mark.parametrize(
    ("text", "name", "patient_id"),
    [
        ("Leber lesion arteriell", "Le^Si", ""),
        ("Thoracoabdominal month3", "Ho^Mon", ""),
        ("LIVER Angio MRCP", "Li^An^^Mr", ""),
        ("CT 0.75 mm", "", "CT-2024-75"),
        ("120 kV 0.12 mm", "", "12"),
    ],
)
def test_a_short_name_spoils_no_other_word(text, name, patient_id):
    assert without_patient(text, name, patient_id) == text


def test_placeholder_dates_are_passed_over():
    assert first_date("", "00000000", "19000101", "2024.03.02") == datetime.date(2024, 3, 2)
    assert first_date("19000101") is None
