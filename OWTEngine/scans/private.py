"""Take a patient's name and ID out of text that people typed: series descriptions, and the names of folders."""

import re
import unicodedata
from collections.abc import Iterable

_LONGEST_SHORT_NUMBER = 3  # digits. Such a part of an ID counts only as a whole number
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ß": "ss"})
# Whole words that tell of the scan, and stay although a name is part of them: "Li" does not spoil "Liver".
_USUAL = (
    "abdomen|abdominal|adrenal|after|angio|arterial|axial|baseline|before|body|case|chest|contrast|coronal|cta|delayed"
    "|dicom|dixon|export|frame|images?|kidneys?|late|liver|lung|mra|mrcp|mri|native|pancreas|patient|pelvis|phase"
    "|plain|portal|renal|routine|sagittal|scans?|series|spleen|standard|study|thin|thorax|tissue|unenhanced|venous"
    "|visit|with"
)


def parts_of(name: str) -> list[str]:
    """Its words, less initials. In Chinese, Japanese and Korean one character is a word."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFC", name))
    return [word for word in words if len(word) > 1 or unicodedata.east_asian_width(word) == "W"]


def without_patient(text: str, name: str, patient_id: str, *, mark: str = "") -> str:
    """Free text on one line, with ``mark`` in place of each part of the name and the ID."""
    words = parts_of(f"{name} {patient_id}")
    text = without_words(text, [*words, patient_id] if len(patient_id) > 1 else words, mark)
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def without_words(text: str, words: Iterable[str], mark: str = "") -> str:
    """Words go wherever they stand, joined to others too, in any case of letters, and with or without accents."""
    spellings = sorted({one for word in words for one in _spellings(word) if one}, key=len, reverse=True)
    if not spellings:
        return text
    private = re.compile("|".join(map(_pattern, spellings)), re.IGNORECASE)

    def replace(found: re.Match[str]) -> str:
        more_than_a_name = found["usual"] and private.sub("", found[0])  # "Lung" can be Lu Ng
        return found[0] if more_than_a_name else private.sub(mark, found[0])

    composed = unicodedata.normalize("NFC", text)  # macOS stores accents apart from their letters
    either = rf"(?<![^\W\d_])(?P<usual>{_USUAL})(?![^\W\d_])|{private.pattern}"
    rest = re.sub(either, replace, composed, flags=re.IGNORECASE)
    return text if rest == composed else rest


def _spellings(word: str) -> list[str]:
    plain = "".join(letter for letter in unicodedata.normalize("NFD", word) if not unicodedata.combining(letter))
    return [word, plain, word.lower().translate(_UMLAUTS)]


def _pattern(word: str) -> str:
    return rf"(?<!\d){word}(?!\d)" if word.isdecimal() and len(word) <= _LONGEST_SHORT_NUMBER else re.escape(word)
