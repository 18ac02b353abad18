"""Put the worker's outlines and rows into a volume's segmentation."""

from typing import Any

from OWTEngine.inference.folder import Description
from OWTEngine.organs import Organ
from OWTEngine.scans.scan import Grid
from OWTSlicerLib import drawing, segments, table
from OWTSlicerLib.client import Steps
from OWTSlicerLib.volumes import InputVolume


def deliver(
    volume: InputVolume, model: Description | None, reply: dict[str, Any], solid: bool = True
) -> Steps[list[str]]:
    """Returns the names of what the user has changed, which all stays. ``solid`` makes the surfaces for 3D too."""
    grid = Grid(tuple(reply["shape"]), volume.place(reply["affine"]))
    earlier = yield from drawing.read(segments.for_results(volume.node, volume.parent, grid), model)

    def next_step() -> Steps[Any]:
        """One surface at a time. The user may edit, or delete the node, in between."""
        yield
        node = segments.for_results(volume.node, volume.parent, grid)
        yield from segments.read_all(node)
        return node

    def add(node: Any, row: table.Row) -> None:
        table.put(node, row)
        if solid and segments.each(node):
            node.CreateClosedSurfaceRepresentation()

    kept = []
    for row in map(volume.place_row, reply["rows"]):
        group = Organ(row["organ"], row["label"])
        own = bool(row.get("edited"))
        outlines = [volume.place_outline(outline) for outline in reply["outlines"].get(group.name, ())]
        node = yield from next_step()
        if "lesions" not in row:
            kept += segments.put(node, group, next(iter(outlines), None), own, solid)
            add(node, row)
        elif group in earlier.edited or not segments.clear_lesions(node, group):
            kept.append(group.title)
        else:
            # So that no row is without its segment if this is cancelled.
            table.remove(node, group.name)
            for number, (lesion, outline) in enumerate(zip(row["lesions"], outlines, strict=True), 1):
                node = yield from next_step()
                lesion["segment"] = segments.put_lesion(node, group, number, outline, own, solid)
            add(node, row)
            hosts = model.nested.get(group.name, ()) if model and outlines else ()
            segments.see_through(node, hosts)
    return kept
