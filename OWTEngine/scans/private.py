"""Take a patient's name and ID out of text that people typed: series descriptions, and the names of folders."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import permutations

_SHORT = 3  # characters. So short a word lies within many others: "Li" must not spoil "Liver"
_LEAST_JOINED = 5  # two short words that are this long together do not
_MOST_JOINED = 4  # words
_STROKED = str.maketrans("łŁøØđĐæÆœŒß\u0131", "lLoOdDaAoOsi")  # letters that Unicode does not part from their accent
_EDGE = r"(?-i:(?<![A-Za-z])|(?![A-Za-z])|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]))"  # of a word, as in LiCT
_USUAL = (  # words that are joined to a name without such an edge, as in KIMCT
    "abd|abdomen|angio|art|arterial|chest|cta?|dicom|export|kidney|late|liver|lung|mri?|native|pancreas|patient|pelvis"
    "|pet|plain|portal|post|pre|scan|series|spleen|study|thorax|venous"
)


def parts_of(name: str) -> list[str]:
    """Its words, less initials. In Chinese, Japanese and Korean one character is a word."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFC", name))
    return [word for word in words if len(word) > 1 or unicodedata.east_asian_width(word) == "W"]


def without_patient(text: str, name: str, patient_id: str, *, mark: str = "") -> str:
    """Free text on one line, with ``mark`` in place of each part of the name, the ID, and the ID's longer parts."""
    numbers = [part for part in parts_of(patient_id) if len(part) > _SHORT] + [patient_id] * (len(patient_id) > 1)
    text = without_words(text, [*parts_of(name), *numbers], mark)
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def without_words(text: str, words: Iterable[str], mark: str = "") -> str:
    """In any case of letters, with or without accents. A long word goes wherever it stands.

    A short one goes where it stands alone, or is joined to another of ``words``, to an initial or to a usual word.
    """
    if not (plain := set(map(_plain, filter(None, words)))):
        return text
    short = [word for word in plain if len(word) <= _SHORT]
    joined = (one + other for one, other in permutations(short, 2) if len(one + other) >= _LEAST_JOINED)
    anywhere = _any_of([*plain.difference(short), *joined])
    initial = _any_of(word[0] for word in plain if word[0].isalpha())
    run = f"{initial}?{_any_of(plain)}{{1,{_MOST_JOINED}}}{initial}?"
    pattern = f"{_EDGE}(?:{_USUAL})??(?P<alone>{run})(?=(?:{_USUAL})?{_EDGE})|(?P<within>{anywhere})"

    composed = unicodedata.normalize("NFC", text)  # macOS stores accents apart from their letters
    found = list(re.finditer(pattern, _plain(composed), re.IGNORECASE))
    for one in reversed(found):
        start, stop = one.span("alone" if one["alone"] else "within")
        composed = composed[:start] + mark + composed[stop:]
    return composed if found else text


def _plain(text: str) -> str:
    """Without accents, letter for letter."""
    bases = ((letter, unicodedata.normalize("NFD", letter)[0]) for letter in text.translate(_STROKED))
    return "".join(base if base.isascii() else letter for letter, base in bases)


def _any_of(words: Iterable[str]) -> str:
    """A pattern that tries the longest first."""
    return f"(?:{'|'.join(map(_spellings, sorted(words, key=lambda word: (-len(word), word)))) or '(?!)'})"


def _spellings(word: str) -> str:
    if word.isdecimal() and len(word) <= _SHORT:
        return rf"(?<!\d)(?<!\d[.,]){word}(?![.,]?\d)"  # not within another number
    pattern = re.escape(word)
    if len(word) > _SHORT:  # Müller is also Mueller, and Weiß also Weiss
        pattern = re.sub("(?i)ss?", "ss?", re.sub("(?i)([aou])e?", r"\1e?", pattern))
    return pattern
