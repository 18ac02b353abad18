"""The threshold, and the button that makes segments."""

import ctk
import qt

from OWTSlicerLib import settings
from OWTSlicerLib.logic import OWTSlicerLogic
from OWTSlicerLib.panel import controls

_MASKS = {
    "direct": "Direct: from the organ's own tokens",
    "indirect": "Indirect: the scan less all other groups",
}


class Segmenting:
    def __init__(self, logic: OWTSlicerLogic, act: controls.Act) -> None:
        self._logic = logic
        masks = logic.masks
        self.threshold = controls.slider(1, 99, lambda value: act(masks.preview, settings.load().mask, value / 100))
        self.value = controls.label()
        self.reset = controls.button("Default", lambda: act(masks.preview, settings.load().mask, None))
        self.mask = controls.combo(lambda index: act(masks.preview, list(_MASKS)[index], None))
        self.advanced = ctk.ctkCollapsibleButton()
        self.advanced.text = "Advanced"
        self.advanced.collapsed = True
        qt.QFormLayout(self.advanced).addRow("Mask:", self.mask)
        self.segment = controls.button("Segment from token group", lambda: act(masks.start_segmenting))
        self.segment.minimumHeight = 32
        slider = controls.row(qt.QLabel("Threshold:"), self.threshold, self.value, self.reset)
        self.widget = controls.column(slider, self.advanced, self.segment)

    def refresh(self, obstacle: str) -> None:
        logic = self._logic
        model = logic.current.model
        chosen = settings.load()
        obstacle = obstacle or (
            "" if any(group.label for group in logic.current.ticked) else "Tick at least one organ."
        )
        threshold = model.threshold(chosen.mask, chosen.threshold) if model else 0.5
        controls.move(self.threshold, round(100 * threshold))
        self.value.text = f"{threshold:.2f}"
        controls.fill(self.mask, list(_MASKS.values()), list(_MASKS).index(chosen.mask))
        controls.offer(self.threshold, obstacle, "Higher makes the masks smaller. The views preview their outlines.")
        controls.offer(self.reset, obstacle, "Return to the model's own threshold.")
        controls.offer(
            self.mask, obstacle, "The direct mask is the usual choice, and the one that the model card rates."
        )
        running = "Segmenting is under way." if "segment" in logic.jobs.names else ""
        controls.offer(self.segment, obstacle or running, "Make a segment of each ticked organ. Edited segments stay.")
