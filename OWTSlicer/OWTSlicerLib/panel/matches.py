"""The answer to a search: this scan's organs, the matches, and this patient's other scans."""

import base64
from collections.abc import Callable, Sequence
from typing import Any

import qt

from OWTSlicerLib.match import Found
from OWTSlicerLib.panel import controls

_TITLES = ["", "Distance", "Why", "Case and note"]
_THUMBNAIL = 64
_MOST_ORGANS = 3  # of the query, the largest first; the tooltip has them all


class Matches:
    def __init__(self, open_match: Callable[[int], object]) -> None:
        self._shown: object = None
        self.query = controls.label()
        self.remarks = controls.label()
        self.table = controls.table(_TITLES, open_match)
        self.own_heading = controls.label("", "font-weight: bold")
        self.own_table = controls.table(_TITLES, lambda row: open_match(self.table.rowCount + row))
        self.widget = controls.column(self.query, self.remarks, self.table, self.own_heading, self.own_table)

    def show(self, matches: Sequence[Found], query: Sequence[dict[str, Any]], remarks: Sequence[str]) -> None:
        if (matches, query, remarks) == self._shown:
            return
        self._shown = (matches, query, remarks)
        self.widget.setVisible(bool(query))
        lines = [_standing(organ) for organ in sorted(query, key=lambda organ: -organ["volume_ml"])]
        controls.say(self.query, "\n".join(lines[:_MOST_ORGANS]))
        self.query.toolTip = "".join(map(controls.tooltip, lines))
        controls.say(self.remarks, "\n".join(remarks))
        own = [match for match in matches if match["same_patient"]]
        _fill(self.table, [match for match in matches if not match["same_patient"]])
        controls.say(self.own_heading, "Other scans of this patient" if own else "")
        _fill(self.own_table, own)


def _fill(table: Any, matches: Sequence[Found]) -> None:
    controls.set_rows(table, [_cells(match) for match in matches])
    for number, match in enumerate(matches):
        png = base64.b64encode(match["thumbnail"]).decode()
        picture = qt.QLabel(f'<img src="data:image/png;base64,{png}" width="{_THUMBNAIL}" height="{_THUMBNAIL}">')
        picture.setAttribute(qt.Qt.WA_TransparentForMouseEvents)
        table.setCellWidget(number, 0, picture)
        table.item(number, 0).setToolTip("Model-generated. Click to open the case beside the scan.")
        table.item(number, 1).setToolTip("".join(map(controls.tooltip, _about_the_distance(match))))
        table.item(number, 2).setToolTip("".join(controls.tooltip(_why(part)) for part in match["organs"]))
    controls.fit(table)


def _cells(match: Found) -> list[str]:
    name = controls.printable(match["name"])
    case = f"#{match['id']}{' (moved)' * match['missing']} {name}\n{match['note']}".strip()
    distance = [f"{match['distance']:.3f}"]
    if not match["near"]:
        distance.append("far")
    elif match["percentile"] is not None:
        distance.append(f"pctl. {match['percentile']}")
    if match["lacks"]:
        distance.append(f"lacks {len(match['lacks'])}")
    why = match["why"].replace(", ", "\n").replace(" up to", "\nup to")
    return ["", "\n".join(distance), why, case]


def _about_the_distance(match: Found) -> list[str]:
    sentences = [", ".join(f"{aspect} {distance:.2f}" for aspect, distance in match["aspects"].items())]
    if match["percentile"] is not None:
        sentences.append(f"{match['percentile']}% of the pairs of patients in the library are nearer to each other.")
    if match["phase"]:
        sentences.append(f"Contrast phase: {match['phase']}.")
    if lacks := ", ".join(match["lacks"]).replace("_", " "):
        sentences.append(f"Not found in this case: {lacks}.")
    return sentences


def _why(organ: dict[str, Any]) -> str:
    return f"{organ['organ'].replace('_', ' ')}: {organ['why']}"


def _standing(organ: dict[str, Any]) -> str:
    return f"This {_why(organ)}." + (f" Percentiles: {organ['percentiles']}." if organ["percentiles"] else "")
