"""A comparison's rows as people read them: in the terminal, on the page and in the panel."""

from OWTEngine.studies.follow_up.comparison import Comparison
from OWTEngine.studies.follow_up.lesions import STABLE, Burden, LesionChange
from OWTEngine.studies.follow_up.organs import OrganChange

ORGAN_TITLES = ("Organ", "Before, mL", "After, mL", "Change", "Limit", "Volume", "Attenuation", "Remark")
LESION_TITLES = ("Candidate", "Before, mm", "After, mm", "Before, mL", "After, mL", "Status", "Remark")
_ABSENT = "-"


def title(name: str) -> str:
    return name.replace("_", " ")


def organ_cells(row: OrganChange) -> list[str]:
    percent = row.change_percent
    attenuation = _ABSENT
    if row.change_hu is not None:
        verdict = _verdict(row.attenuation_changed, row.change_hu, "brighter", "darker")
        attenuation = f"{row.before_hu:z.0f} to {row.after_hu:z.0f} HU, {verdict}"
    return [
        title(row.organ),
        _number(row.before_ml),
        _number(row.after_ml),
        _ABSENT if percent is None else f"{percent:+.1f}%",
        _ABSENT if row.limit_percent is None else f"{row.limit_percent:.1f}%",
        "not compared" if percent is None else _verdict(row.changed, percent, "larger", "smaller"),
        attenuation,
        row.remark,
    ]


def lesion_cells(number: int, row: LesionChange) -> list[str]:
    diameters = (row.before_diameters_mm, row.after_diameters_mm)
    return [
        f"{number}, {title(row.organ)}",
        *(" + ".join(f"{mm:.0f}" for mm in side) or _ABSENT for side in diameters),
        _number(row.before_ml),
        _number(row.after_ml),
        row.status or "not compared",
        row.remark,
    ]


def organ_brief(row: OrganChange) -> list[str]:
    """In four narrow cells."""
    name, before, after, percent, limit, verdict, attenuation, _ = organ_cells(row)
    lines = [f"{percent}, {verdict}" if row.change_percent is not None else row.remark]
    if row.changed is False:
        lines = [f"{percent}, within {limit}"]
    if row.attenuation_changed:
        lines.append(attenuation)
    volumes = (text if text == _ABSENT else f"{text} mL" for text in (before, after))
    return [name + " (part)" * row.partial, *volumes, "\n".join(lines)]


def lesion_brief(number: int, row: LesionChange) -> list[str]:
    _, before, after, _, _, status, remark = lesion_cells(number, row)
    diameters = (text if text == _ABSENT else f"{text} mm" for text in (before, after))
    return [f"candidate {number}", *diameters, f"{status}\n{remark}".strip()]


def totals(comparison: Comparison) -> list[str]:
    """What is said of all lesions together."""
    if not (comparison.before.lesion_groups or comparison.after.lesion_groups):
        return ["Lesions were not looked for."]
    if not comparison.lesions:
        return ["The model outlined no lesion candidate, which does not mean that there is no lesion."]
    return list(map(_total, comparison.burden))


def _total(row: Burden) -> str:
    percent = "" if row.change_percent is None else f" ({row.change_percent:+z.0f}%)"
    status = "within limit" if row.status == STABLE else row.status
    return f"Total of {title(row.group)}: {_number(row.before_ml)} to {_number(row.after_ml)} mL{percent}, {status}."


def _verdict(changed: bool | None, change: float, more: str, less: str) -> str:
    if changed is None:
        return "not judged"
    return (more if change > 0 else less) if changed else "within limit"


def _number(millilitres: float | None) -> str:
    if millilitres is None:
        return _ABSENT
    return f"{millilitres:.{0 if millilitres >= 100 or not millilitres else 1 if millilitres >= 1 else 2}f}"
