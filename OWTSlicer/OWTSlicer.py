"""The classes that Slicer looks for. The work is in OWTSlicerLib."""

import sys
from pathlib import Path
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

# An installed extension has the engine beside this file; a checkout has it one folder up.
_CHECKOUT = Path(__file__).resolve().parent.parent
if (_CHECKOUT / "OWTEngine").is_dir() and str(_CHECKOUT) not in sys.path:
    sys.path.append(str(_CHECKOUT))

from OWTSlicerLib import selftest, views  # noqa: E402
from OWTSlicerLib.logic import OWTSlicerLogic  # noqa: E402
from OWTSlicerLib.panel.main import Panel  # noqa: E402


class OWTSlicer(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "Organ Tokens (OWT)"
        parent.categories = ["Segmentation"]
        parent.dependencies = ["Segmentations", "Volumes"]
        parent.contributors = ["The OWT for 3D Slicer project"]
        parent.helpText = (
            "Choose a CT or an MRI of the abdomen and tick organs to see what the model keeps of each. "
            "Turn them into segments, measure them, and find similar organs among your own cases. "
            "Everything runs on this computer. Research use only."
        )
        parent.acknowledgementText = (
            "The method is organ-wise tokenization (OWT). Each model's card credits the data that it learnt from."
        )
        views.prepare()  # Slicer may restore our layout, or show a saved reconstruction, before this module is opened


class OWTSlicerWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        super().setup()
        self.logic = OWTSlicerLogic()
        self.panel = Panel(self.logic)
        self.layout.addWidget(self.panel.widget)

    def enter(self) -> None:
        self.panel.enter()

    def exit(self) -> None:
        self.panel.exit()

    def cleanup(self) -> None:
        self.panel.close()
        self.logic.close()


class OWTSlicerTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:
        self.test_whole_path()

    def test_whole_path(self) -> None:
        selftest.run(slicer.util.getModuleWidget("OWTSlicer").panel, self.delayDisplay)
