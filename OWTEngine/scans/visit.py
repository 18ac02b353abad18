"""What DICOM says of a scan without naming anybody."""

import datetime
import hashlib
import re
from dataclasses import dataclass, field

# What anonymisers and converters write for every patient, without its punctuation and in lower case.
_PLACEHOLDER = re.compile(
    r"(anon(ym(ous|i[sz]ed)?)?|unknown|unk|none|null|na|no|removed|redacted|deidentified|default|dummy|test)?"
    r"(patient)?(id)?|0+|x+|9{4,}|1234(5(6(7(89?)?)?)?)?"
)
_FIRST_CT_YEAR = 1972  # an earlier date is a placeholder


@dataclass(frozen=True)
class Visit:
    """All None for a file that is not DICOM."""

    # Equal for two scans of one patient. Trying every ID would undo it, so it is never logged or stored without a salt.
    patient: str | None = field(default=None, repr=False)
    date: datetime.date | None = None
    description: str | None = None  # of the series

    def same_patient(self, other: "Visit") -> bool | None:
        """None unless both have an ID."""
        return self.patient == other.patient if self.patient and other.patient else None


def patient_key(patient_id: str) -> str | None:
    """A digest of a DICOM patient ID; None for an empty one, or a placeholder such as "anonymous"."""
    text = patient_id.strip().casefold()
    if _PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", text)):
        return None
    return hashlib.sha256(text.encode()).hexdigest()


def first_date(*values: str) -> datetime.date | None:
    """The first of these DICOM dates, or dates with times, that is a real one."""
    for value in values:
        try:
            date = datetime.date.fromisoformat(re.sub(r"\D", "", value)[:8])
        except ValueError:
            continue
        if date.year >= _FIRST_CT_YEAR:
            return date
    return None
