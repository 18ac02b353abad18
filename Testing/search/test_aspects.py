"""What a search finds and says, on drawn patients."""

import json
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageDraw

from OWTEngine import InputError
from OWTEngine.cli import main
from OWTEngine.search import traits, unusual
from OWTEngine.search.map import make_maps
from OWTEngine.search.pictures import contact_sheet
from Testing.search.drawn import library_of, notes, patient

SIZES = np.linspace(0.85, 1.15, 12)


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    """Twelve healthy people, and a few who differ."""
    cases = {f"healthy {n}": patient(size, fat=n % 5 - 2, spleen=size) for n, size in enumerate(SIZES)}
    cases |= {
        "fatty": patient(1.1, fat=50),
        "fatty, unenhanced": patient(1.1, fat=50, blood=40),
        "unenhanced": patient(blood=40),
        "Metastases of colon cancer": patient(1.1, lesions=4),
        "dome": patient(view=(20, 110)),
        "without its tip": patient(0.99, view=(-64, 110)),
        "no gallbladder": patient(1.003, gallbladder=False),
        "large spleen": patient(0.9, spleen=1.7),
    }
    return library_of(tmp_path_factory.mktemp("ward"), cases, {"healthy 5": "one", "healthy 0": "one"})


@pytest.fixture(scope="module")
def healthy():
    return patient(shift=20)


def test_each_aspect_finds_its_own_likeness(ward):
    query = patient(fat=48, lesions=3)
    assert ward.search(query, "liver", by="shape")[0].volume_ml == pytest.approx(1050, rel=0.02)
    assert notes(ward.search(query, "liver", 1, by="tissue")) == ["fatty"]
    assert notes(ward.search(query, "liver", 1, by="lesions")) == ["Metastases of colon cancer"]


@pytest.mark.parametrize("organs", ["liver", "all"])
def test_by_default_disease_outweighs_size_and_phase(ward, organs):
    assert notes(ward.search(patient(fat=48), organs, 2)) == ["fatty", "fatty, unenhanced"]
    assert notes(ward.search(patient(lesions=3), organs, 1)) == ["Metastases of colon cancer"]


def test_a_liver_that_lags_in_the_arterial_phase_is_not_taken_for_fatty(tmp_path):
    library = library_of(tmp_path, {"healthy": patient(), "fatty": patient(fat=30)})
    arterial = patient(blood=160, aorta=245, fat=20)
    answer = library.answer(arterial, "liver", by="tissue")
    assert (answer.phase, notes(answer.matches)) == ("arterial", ["healthy", "fatty"])


def test_up_to_is_the_longest_lesion_and_not_the_bulkiest(monkeypatch):
    case = patient(lesions=2)
    liver = case.model.description.organs[0]
    bulky, other = traits.lesions_within(case, liver)
    monkeypatch.setattr(traits, "lesions_within", lambda *_: [bulky, replace(other, diameter_mm=43)])
    assert traits.traits_of(case, liver).largest_mm == 43


def test_a_small_library_measures_far_by_its_own_cases():
    assert unusual.fence(np.array([0.9, 1.0, 1.1, 1.0, 1.2]), scaled=True) == 1.5  # as healthy pancreases are
    assert unusual.fence(np.array([0.3, 0.4, 0.4]), scaled=True) == 0.8
    assert unusual.fence(np.array([0.3, 0.3]), scaled=True) == np.inf


def test_attenuation_is_never_placed_among_other_phases(ward):
    (plain,) = ward.answer(patient(blood=40, shift=20), "liver").query
    assert (plain.attenuation_percentile, plain.attenuation_among) == (None, "unenhanced")
    (unknown,) = ward.answer(patient(aorta=165), "liver").query
    assert "(all phases)" in unknown.percentiles


def test_the_contact_sheet_says_that_nothing_is_near(ward, monkeypatch):
    written = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda _, place, text, *more, **options: written.append(text))
    query = patient(spleen=2.8)
    contact_sheet(query, ward.answer(query, "spleen", 2))
    assert "Nothing in the library is near" in written
    assert sum(", far" in text for text in written) == 2


def test_a_match_says_why_and_shows_its_largest_lesion(ward):
    answer = ward.answer(patient(lesions=1), "liver", 2, by="lesions")
    sick = next(match for match in ward.search(patient(lesions=3), "liver") if match.lead.lesions)
    assert answer.query[0].why.startswith("1,0")
    assert " mL, 98 HU, 1 lesion of 2" in answer.query[0].why
    assert " mL, 98 HU, 4 lesions up to 2" in sick.why
    assert sick.lead.lesion_ml == pytest.approx(4 * 9.2, rel=0.15)
    assert any("candidates" in note for note in answer.notes)

    lone = library_of(ward.store.folder.with_name("lone"), {"": patient(lesions=1)})  # 36 mm above the centre
    picture = np.array(Image.open(BytesIO(lone.search(patient(), "liver")[0].lead.thumbnail)))
    assert picture[64, 62] == pytest.approx(255 * (48 + 125) / 400, abs=3)


def test_a_fragment_comes_last_and_a_lost_tip_does_not(ward, healthy):
    for options in ({"by": "shape"}, {"by": "tissue"}, {"farthest": True}, {"organs": "all"}):
        assert notes(ward.search(healthy, **{"organs": "liver", "top": 99} | options))[-1] == "dome"
    nearest = ward.search(healthy, "liver", 99, by="shape", whole=True)
    assert "dome" not in notes(nearest)
    assert notes(nearest).index("without its tip") < 6
    assert nearest[notes(nearest).index("without its tip")].cut_off
    assert notes(ward.search(patient(view=(20, 110), shift=20), "liver", 1, by="shape")) == ["dome"]


def test_a_removed_gallbladder_costs_nothing(ward, healthy):
    best = ward.search(healthy)[0]
    assert (best.entry.note, best.lacks) == ("no gallbladder", ("gallbladder",))
    assert "no gallbladder" not in notes(ward.search(healthy, "all,gallbladder", 99))


def test_an_unusual_organ_is_placed_in_the_library_and_nothing_is_near_it(ward, healthy):
    answer = ward.answer(patient(spleen=2.8), "spleen")
    (spleen,) = answer.query
    assert (spleen.volume_percentile, spleen.nothing_near) == (100, True)
    assert spleen.isolation_percentile >= 95
    assert not any(match.near for match in answer.matches)
    assert answer.matches[0].percentile > 80
    assert "Nothing in the library is near this spleen" in answer.notes[0]

    answer = ward.answer(healthy, "liver")
    assert 25 < answer.query[0].volume_percentile < 60
    assert (answer.matches[0].near, answer.query[0].nothing_near) == (True, False)
    assert answer.matches[0].percentile < 5
    (fatty,) = ward.answer(patient(fat=55), "liver").query
    assert (fatty.attenuation_percentile, fatty.attenuation_among) == (0, "portal venous")
    assert ward.answer(patient(view=(20, 110)), "liver").query[0].volume_percentile is None


def test_filters(ward, healthy):
    assert notes(ward.search(healthy, where="COLON metastas")) == ["Metastases of colon cancer"]
    assert not ward.search(healthy, where="%")
    assert notes(ward.search(healthy, where="healthy 1")) == ["healthy 1"]  # not 10 or 11
    assert not ward.search(healthy, where="cancer c")
    assert notes(ward.search(healthy, phase="unenhanced")) == ["unenhanced", "fatty, unenhanced"]
    assert {match.phase for match in ward.search(healthy, top=99, phase="same")} == {"portal venous"}
    assert notes(ward.search(healthy, phase="portal", where="fatty")) == ["fatty"]


def test_the_patients_other_scans_follow_the_rest(ward, healthy):
    matches = ward.search(healthy, "liver", 3, by="shape", patient="one")
    assert [match.same_patient for match in matches] == [False, False, False, True, True]
    assert notes(matches)[3:] == ["healthy 5", "healthy 0"]
    assert not any(match.same_patient for match in ward.search(healthy, patient="another"))
    assert any("no DICOM patient ID" in note for note in ward.answer(healthy).notes)
    assert not any("no DICOM patient ID" in note for note in ward.answer(healthy, patient="another").notes)


def test_a_note_that_is_not_text_is_refused(ward):
    with pytest.raises(InputError, match="UTF-8"):
        ward.set_notes({1: "bad \udcff byte"})


@pytest.mark.parametrize(
    "options",
    [{"by": "colour"}, {"phase": "early"}, {"organs": "spleen", "by": "lesions"}, {"organs": "liver_lesions"}],
)
def test_bad_questions(ward, healthy, options):
    with pytest.raises(InputError):
        ward.search(healthy, **options)


def test_the_map_separates_organs_and_names_only_real_outliers(ward, tmp_path, capsys):
    (drawn,) = make_maps(ward, "liver,spleen")
    apart = np.linalg.norm(drawn.places[:, None] - drawn.places, axis=2)
    assert (len(drawn.kinds), drawn.fragments) == (38, 2)
    assert (drawn.kinds[apart.argsort(1)[:, 1]] == drawn.kinds).mean() > 0.95
    assert not make_maps(ward, "liver", "shape")[0].outliers

    command = ["map", str(ward.store.folder), "--organ", "spleen", "--by", "shape", "-o", str(tmp_path / "map.png")]
    assert main(command) == 0
    (outlier, _) = capsys.readouterr().out.splitlines()
    assert outlier.startswith("Outlier (CT): #20")
    assert Image.open(tmp_path / "map.png").size == (800, 800)
    assert main([*command, "--json", "--overwrite"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [row["note"] for row in rows if row["outlier"]] == [row["note"] for row in rows if row["score"] > 1]
