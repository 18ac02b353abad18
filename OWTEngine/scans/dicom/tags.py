"""The tags that tell apart the volumes of one series."""

from collections.abc import Callable

from OWTEngine.scans.dicom.elements import Elements

# Tags that have one value throughout a volume, the most telling first. Other kinds of picture never join in one volume.
KINDS = ("type", "b-value", "echo")
SETTINGS = ("time point", "echo time", "direction", "kV", "kernel", "inversion time", "flip angle", "sequence")
COUNTERS = ("stack", "acquisition")
# Tags that may also change from slice to slice.
CLOCKS = ("trigger time", "acquired at")

_PRIVATE_B_VALUES = {"SIEMENS": "SiemensBValue", "GE": "GEBValue"}


def read_tags(found: Elements, holder: Callable[[str], Elements]) -> dict[str, str]:
    """Those that a frame has, by their name in a listing. ``holder`` finds a functional group of that frame."""
    content = holder("FrameContentSequence")
    diffusion = holder("MRDiffusionSequence")
    kind = holder("MRImageFrameTypeSequence")
    maker = found.text("Manufacturer").upper().partition(" ")[0]
    directions = diffusion.sequences.get("DiffusionGradientDirectionSequence") or [diffusion]
    frame_type = kind.text("FrameType") or holder("CTImageFrameTypeSequence").text("FrameType")
    tags = {
        "type": "\\".join(filter(None, (frame_type or found.text("ImageType"), kind.text("ComplexImageComponent")))),
        "b-value": _binary(diffusion, "DiffusionBValue", "d")
        or (_binary(found, "PhilipsBValue", "f") if maker == "PHILIPS" else "")
        or found.text(_PRIVATE_B_VALUES.get(maker, "")).partition("\\")[0],
        "echo": found.text("EchoNumbers"),
        "time point": _binary(content, "TemporalPositionIndex", "L") or found.text("TemporalPositionIdentifier"),
        "echo time": _binary(holder("MREchoSequence"), "EffectiveEchoTime", "d") or found.text("EchoTime"),
        "direction": _binary(directions[0], "DiffusionGradientOrientation", "d"),
        "kV": found.text("KVP"),
        "kernel": found.text("ConvolutionKernel"),
        "inversion time": found.text("InversionTime"),
        "flip angle": found.text("FlipAngle"),
        "sequence": found.text("SequenceName"),
        "stack": content.text("StackID"),
        "acquisition": found.text("AcquisitionNumber"),
        "trigger time": found.text("TriggerTime"),
        "acquired at": content.text("FrameAcquisitionDateTime") or found.text("AcquisitionTime"),
    }
    for axis, index in enumerate(content.binary("DimensionIndexValues", "L"), 1):
        tags[f"dimension {axis} index"] = str(index)
    return {name: value for name, value in tags.items() if value}


def _binary(found: Elements, keyword: str, code: str) -> str:
    values = found.binary(keyword, code)
    return " ".join(f"{value:.4g}" if code != "L" else str(value) for value in values) if values else ""
