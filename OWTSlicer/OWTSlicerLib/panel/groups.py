"""A checkbox for each token group, under a heading for each family of organs; and the choice of view."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import qt

from OWTEngine.organs import FAMILIES, Organ
from OWTSlicerLib import settings
from OWTSlicerLib.logic import OWTSlicerLogic
from OWTSlicerLib.panel import controls
from OWTSlicerLib.pictures import VIEWS

_PURPOSES = (
    "The patient's own image.",
    "What the model draws from the ticked groups alone.",
    "The scan and the reconstruction, in views that scroll together.",
    "The scan less the reconstruction: what the ticked groups' tokens missed.",
)
_LESIONS = "Lesion candidates. Alone, they are drawn alone. Without them, their organ is drawn as if it had none."
_WITHOUT = (
    "The model draws the organ as if it had none: that is not the patient's organ.",
    "The residual shows them.",
)
_INDENT = 20  # pixels, by which organs stand in from their heading


class Family:
    """A checkbox that ticks the whole family, an arrow that folds it, and its organs' checkboxes."""

    def __init__(
        self,
        title: str,
        boxes: dict[Organ, Any],
        lesions: dict[Organ, Any],
        tick: Callable[[Sequence[str], bool], None],
    ) -> None:
        """``lesions`` has a checkbox to stand beneath some of the organs."""
        self.title = title
        self.names = [organ.name for organ in boxes]
        self._whole = False
        self.box = qt.QCheckBox()
        self.box.styleSheet = "QCheckBox { font-weight: bold }"
        self.box.connect("clicked()", lambda: tick(self.names, not self._whole))
        self.fold = qt.QToolButton()
        self.fold.autoRaise = True
        cells = {organ: _above(box, lesions[organ]) if organ in lesions else box for organ, box in boxes.items()}
        unpaired = [cell for organ, cell in cells.items() if not organ.facts.pair]
        paired = [cell for organ, cell in cells.items() if organ.facts.pair]  # apart, so that a pair shares a line
        self._members = controls.column(*(controls.grid(*part) for part in (unpaired, paired) if part))
        self.fold.connect("clicked()", lambda: self.unfold(self._members.isHidden()))
        self.heading = controls.row(self.fold, self.box)
        self.widget = controls.column(self.heading, self._members)
        self.widget.layout().setSpacing(0)

    def unfold(self, unfolded: bool) -> None:
        self._members.setVisible(unfolded)
        self._members.layout().setContentsMargins(0 if self.heading.isHidden() else _INDENT, 0, 0, 0)
        self.fold.setArrowType(qt.Qt.DownArrow if unfolded else qt.Qt.RightArrow)
        self.fold.toolTip = "Hide these organs." if unfolded else "Show these organs."

    def refresh(self, ticked: Sequence[str], obstacle: str) -> None:
        count = len(set(self.names) & set(ticked))
        self._whole = count == len(self.names)
        self.box.text = f"{self.title} ({count} of {len(self.names)})"
        self.box.setCheckState(qt.Qt.Checked if self._whole else qt.Qt.PartiallyChecked if count else qt.Qt.Unchecked)
        controls.offer(self.box, obstacle, f"Tick or clear: {', '.join(self.names).replace('_', ' ')}.")


class Groups:
    def __init__(self, logic: OWTSlicerLogic, act: controls.Act) -> None:
        self._logic = logic
        self._act = act
        self._hosts: dict[Organ, tuple[Organ, ...]] = {}
        self.boxes: dict[str, Any] = {}
        self.families: dict[str, Family] = {}
        self.all = controls.button("All", lambda: act(logic.tick, list(self.boxes)))
        self.none = controls.button("None", lambda: act(logic.tick, []))
        self._list = qt.QWidget()
        ticks = qt.QGroupBox("Token groups")
        self._stack = qt.QVBoxLayout(ticks)
        self._stack.addWidget(self._list)
        self._stack.addWidget(controls.row(self.all, self.none))

        self.views = {view: qt.QRadioButton(view.capitalize()) for view in VIEWS}
        for view, widget in self.views.items():
            widget.connect("clicked()", partial(act, logic.pictures.set_view, view))
        show = qt.QGroupBox("View")
        qt.QVBoxLayout(show).addWidget(controls.grid(*self.views.values()))
        self.banner = controls.banner("#e8a317")
        self.widget = controls.column(ticks, show, self.banner)

    def refresh(self, obstacle: str) -> None:
        current = self._logic.current
        chosen = settings.load()
        groups = current.model.groups if current.model else ()
        hosts = {group: current.model.hosts(group) for group in groups} if current.model else {}
        if hosts != self._hosts:
            self._hosts = hosts
            self._build(groups)
        ticked = current.ticked
        for group in groups:
            box = self.boxes[group.name]
            box.checked = group in ticked
            if self._hosts[group]:  # "not found" would read as "there are none"
                box.text = group.title.rpartition(" ")[2].replace("&", "&&")
                controls.offer(box, obstacle, _LESIONS)
                continue
            absent = current.corners is not None and group.name not in current.corners
            box.text = group.title.replace("&", "&&") + "\n(not found)" * absent
            controls.offer(box, obstacle, "Draw this group" + ", and include it when segmenting." * bool(group.label))
        left_out = ", ".join(group.title for group in current.left_out).capitalize()
        drawn = _WITHOUT[chosen.view == "residual"] if chosen.view not in ("", "scan") else "They get no segments."
        controls.say(self.banner, left_out and f"{left_out} are left out. {drawn}")
        for family in self.families.values():
            family.refresh(chosen.ticked, obstacle)
        controls.offer(self.all, obstacle, "Tick every group.")
        controls.offer(self.none, obstacle, "Clear every tick.")
        for widget, purpose in zip(self.views.values(), _PURPOSES, strict=True):
            controls.offer(widget, obstacle, purpose)
        self.views[chosen.view or "scan"].checked = True

    def _build(self, groups: tuple[Organ, ...]) -> None:
        """Only the first family is unfolded, and a lone one needs no heading."""
        self.boxes = {group.name: self._box(group) for group in [*groups[1:], *groups[:1]]}
        self.families = {}
        lesions: dict[Organ, list[Any]] = {}
        for group in groups:
            for host in self._hosts[group][:1]:
                lesions.setdefault(host, []).append(self.boxes[group.name])
        unnested = [group for group in groups[1:] if not self._hosts[group]]
        for title in FAMILIES:
            if organs := _in_order([organ for organ in unnested if organ.facts.family == title]):
                boxes = {organ: self.boxes[organ.name] for organ in organs}
                self.families[title] = Family(title, boxes, lesions, self._tick)
        for number, family in enumerate(self.families.values()):
            family.heading.setVisible(len(self.families) > 1)
            family.unfold(number == 0)
        self._stack.removeWidget(self._list)
        self._list.hide()
        self._list.deleteLater()
        background = [self.boxes[group.name] for group in groups[:1]]
        self._list = controls.column(*(family.widget for family in self.families.values()), *background)
        self._stack.insertWidget(0, self._list)

    def _box(self, group: Organ) -> Any:
        box = qt.QCheckBox()
        box.setIcon(controls.swatch(group.colour))
        box.connect("clicked()", lambda: self._tick([group.name], box.checked))
        return box

    def _tick(self, names: Sequence[str], ticked: bool) -> None:
        now = {name: box.checked for name, box in self.boxes.items()} | dict.fromkeys(names, ticked)
        without = []
        for group, hosts in self._hosts.items():
            hosted = any(now[host.name] for host in hosts)
            if any(host.name in names for host in hosts):  # lesions come and go with their organ
                now[group.name] = hosted
            elif hosted and not now[group.name]:
                without.append(group.name)
        self._act(self._logic.tick, [name for name in now if now[name]], without)


def _above(box: Any, lesions: list[Any]) -> Any:
    beneath = controls.column(*lesions)
    beneath.layout().setContentsMargins(_INDENT, 0, 0, 0)
    return controls.column(box, beneath)


def _in_order(organs: list[Organ]) -> list[Organ]:
    """The model's order, but with a part straight after its organ."""
    labels = {organ.name: organ.label for organ in organs}
    return sorted(organs, key=lambda organ: (labels.get(organ.facts.part_of or "", organ.label), organ.label))
