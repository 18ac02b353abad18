"""What the user has chosen. It lives in the scene, and is saved with it."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import slicer

from OWTEngine.errors import InputError

VERSION = 1
_MODULE = "OWTSlicer"


@dataclass(frozen=True)
class Settings:
    model: str = ""  # a bundled model's name or a folder; without one, the scan's modality decides
    ticked: list[str] = field(default_factory=list)
    without: list[str] = field(default_factory=list)  # lesion groups that are unticked, though their organ is ticked
    view: str = ""  # until one is chosen the scan shows, and a tick chooses the reconstruction
    mask: str = "direct"
    threshold: float | None = None  # without one, the model's
    library: str = ""


def parameter_node() -> Any:
    node = slicer.mrmlScene.GetSingletonNode(_MODULE, "vtkMRMLScriptedModuleNode")
    if node is None:
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetSingletonTag(_MODULE)
        node.SetName(_MODULE)
        node.SetAttribute("ModuleName", _MODULE)
        node = slicer.mrmlScene.AddNode(node)
    return node


def load() -> Settings:
    return Settings(**from_text(parameter_node().GetParameter("settings")))


def change(**values: Any) -> None:
    parameter_node().SetParameter("settings", to_text(asdict(replace(load(), **values))))


def to_text(entries: dict[str, Any]) -> str:
    return json.dumps({"version": VERSION, **entries})


def from_text(text: str | None) -> dict[str, Any]:
    entries = json.loads(text or "{}")
    if entries.pop("version", VERSION) > VERSION:
        raise InputError("This scene was saved by a newer OWT extension. Update the extension, or close the scene.")
    return entries
