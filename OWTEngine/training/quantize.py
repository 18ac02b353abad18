"""Turn a convolutional ONNX graph into 8-bit integers, which a CPU runs in a third of the time and memory."""

from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from OWTEngine.inference.runtime import import_runtime

_OPERATORS = ["Conv", "Relu", "Add", "Concat", "Slice", "Reshape", "Gather", "Resize", "Transpose"]


def quantize(path: Path, examples: Iterator[dict[str, np.ndarray]]) -> None:
    """Each layer gets the range that it shows on the ``examples``."""
    import_runtime()
    from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static

    quant_pre_process(path, path, skip_symbolic_shape=True)
    quantize_static(
        path,
        path,
        SimpleNamespace(get_next=lambda: next(examples, None)),
        op_types_to_quantize=_OPERATORS,
        per_channel=True,
        reduce_range=True,  # 7-bit weights: without VNNI, x86 adds pairs of products in 16 bits, which would saturate
        activation_type=QuantType.QUInt8,
    )
    model = onnx.load(path)
    for unused in [one for one in model.opset_import if one.domain]:  # an older runtime may refuse their versions
        model.opset_import.remove(unused)
    onnx.save(model, path)
