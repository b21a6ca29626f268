"""The towers of SigLIP and CLIP as ONNX graphs. Both are stacks of one pre-norm transformer block.

A change to what is built here needs a new `FORMAT` in `_graph_cache`.
"""

from typing import IO, Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from xmodal.encoders._architecture import ACTIVATIONS, Architecture

#: Before rounding to int8, each run of this many channels is mixed by a Hadamard matrix.
MIXED_CHANNELS = 32
#: The layers whose rounding harms the vectors most stay in float32, as do embeddings and pooling.
FLOAT_LAYERS = (".layers.0.mlp.fc1", ".layers.0.mlp.fc2")

_CONTRIB = "com.microsoft"
_CONTRIB_OPERATORS = {"MultiHeadAttention", "MatMulIntegerToFloat", *ACTIVATIONS.values()}
#: Weights are memory-mapped, so each starts on a cache line. Small ones stay in the graph.
_ALIGNMENT, _SMALL = 64, 1024


def build(tower: Architecture, levels: int, weights: IO[bytes], location: str) -> bytes:
    """The tower's graph. Its weights are written to `weights`, a file named `location` beside it.

    With `levels`, the blocks multiply integers from -levels to levels. With 0 all is float32.
    """
    graph = _Graph(tower, weights, location)
    if tower.kind == "image":
        return graph.finished({"patches": 3, "positions": 2}, _image_tower(graph, levels))
    return graph.finished({"tokens": 3}, _text_tower(graph, levels))


def integer_product(right: np.ndarray) -> bytes:
    """A graph that multiplies its uint8 input "left" by an int8 matrix, as the towers do."""
    constants = [numpy_helper.from_array(right, "right")]
    constants.append(numpy_helper.from_array(np.ones((), np.float32), "scale"))
    inputs = ["left", "right", "scale", "scale"]
    node = helper.make_node("MatMulIntegerToFloat", inputs, ["product"], domain=_CONTRIB)
    left = helper.make_tensor_value_info("left", TensorProto.UINT8, [None, None])
    product = helper.make_tensor_value_info("product", TensorProto.FLOAT, [None, None])
    return _model(helper.make_graph([node], "product", [left], [product], constants))


def _model(whole: onnx.GraphProto) -> bytes:
    versions = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
    return helper.make_model(whole, opset_imports=versions, ir_version=8).SerializeToString()


def _image_tower(graph: "_Graph", levels: int) -> str:
    """Build the image tower. Its inputs are one photo's patches and position embeddings."""
    tower, embeddings = graph.tower, "vision_model.embeddings"
    kernel = tower.weight(f"{embeddings}.patch_embedding.weight")
    if kernel.ndim == 4:  # a convolution whose stride is its size
        kernel = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
    x = graph.op("MatMul", "patches", kernel.T)
    if tower.family == "clip":
        first = tower.weight(f"{embeddings}.class_embedding")[None, None]
        x = graph.op("Add", graph.op("Concat", first, x, axis=1), "positions")
        x = graph.blocks(graph.norm(x, "vision_model.pre_layrnorm"), levels, position=0)
        x = graph.norm(x, "vision_model.post_layernorm")
        return graph.op("MatMul", x, tower.weight("visual_projection.weight").T)

    x = graph.op("Add", x, tower.weight(f"{embeddings}.patch_embedding.bias"))
    x = graph.blocks(graph.op("Add", x, "positions"), levels)
    x = graph.norm(x, "vision_model.post_layernorm")
    # SigLIP pools by attention, with one learned query.
    head = "vision_model.head"
    matrices = np.split(tower.weight(f"{head}.attention.in_proj_weight"), 3)
    biases = np.split(tower.weight(f"{head}.attention.in_proj_bias"), 3)
    query = tower.weight(f"{head}.probe") @ matrices[0].T + biases[0]
    keys, values = (
        graph.op("Add", graph.op("MatMul", x, matrices[i].T), biases[i]) for i in (1, 2)
    )
    x = graph.linear(graph.attention(query, keys, values), f"{head}.attention.out_proj")
    return graph.op("Add", x, graph.mlp(graph.norm(x, f"{head}.layernorm"), f"{head}.mlp"))


def _text_tower(graph: "_Graph", levels: int) -> str:
    """Build the text tower. Its input is the token plus position embeddings of the texts."""
    is_clip = graph.tower.family == "clip"
    x = graph.blocks("tokens", levels, position=-1, causal=is_clip)
    x = graph.norm(x, "text_model.final_layer_norm")
    if is_clip:
        return graph.op("MatMul", x, graph.tower.weight("text_projection.weight").T)
    return graph.linear(x, "text_model.head")


class _Graph:
    """An ONNX graph being built. Values are named, and are batch × tokens × channels."""

    def __init__(self, tower: Architecture, weights: IO[bytes], location: str) -> None:
        self.tower, self.weights, self.location = tower, weights, location
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._rounded: dict[str, tuple[str, str]] = {}

    def op(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"{operator}_{len(self.nodes)}"
        domain = _CONTRIB if operator in _CONTRIB_OPERATORS else ""
        self.nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def finished(self, inputs: dict[str, int], output: str) -> bytes:
        """The ONNX file. `inputs` gives the number of axes of each."""
        ends = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * rank)
            for name, rank in (*inputs.items(), (output, 3))
        ]
        return _model(helper.make_graph(self.nodes, "tower", ends[:-1], ends[-1:], self.constants))

    def blocks(self, x: str, levels: int, position: int | None = None, causal: bool = False) -> str:
        """All the blocks. If only one `position` is wanted, the last block computes no other."""
        count = self.tower.config["num_hidden_layers"]
        for number in range(count):
            name = f"{self.tower.prefix}.encoder.layers.{number}"
            normed = self.norm(x, f"{name}.layer_norm1")
            keys = self.linear(normed, f"{name}.self_attn.k_proj", levels)
            values = self.linear(normed, f"{name}.self_attn.v_proj", levels)
            if number == count - 1 and position is not None:
                x, normed = (
                    self.op("Gather", v, np.array([position]), axis=1) for v in (x, normed)
                )
                causal = False  # the last token may attend to every token
            queries = self.linear(normed, f"{name}.self_attn.q_proj", levels)
            attended = self.attention(queries, keys, values, causal)
            x = self.op("Add", x, self.linear(attended, f"{name}.self_attn.out_proj", levels))
            x = self.op(
                "Add", x, self.mlp(self.norm(x, f"{name}.layer_norm2"), f"{name}.mlp", levels)
            )
        return x

    def attention(
        self, queries: str | np.ndarray, keys: str, values: str, causal: bool = False
    ) -> str:
        options = {
            "num_heads": self.tower.config["num_attention_heads"],
            "unidirectional": int(causal),
        }
        return self.op("MultiHeadAttention", queries, keys, values, **options)

    def mlp(self, x: str, name: str, levels: int = 0) -> str:
        x = self.linear(x, f"{name}.fc1", levels)
        x = self.op(ACTIVATIONS[self.tower.config["hidden_act"]], x)
        return self.linear(x, f"{name}.fc2", levels)

    def norm(self, x: str, name: str) -> str:
        scale, bias = (self.tower.weight(f"{name}.{part}") for part in ("weight", "bias"))
        epsilon = float(self.tower.config["layer_norm_eps"])
        return self.op("LayerNormalization", x, scale, bias, epsilon=epsilon)

    def linear(self, x: str, name: str, levels: int = 0) -> str:
        matrix, bias = (self.tower.weight(f"{name}.{part}") for part in ("weight", "bias"))
        if levels and not name.endswith(FLOAT_LAYERS):
            return self.op("Add", self._integer_product(x, matrix, levels), bias)
        return self.op("Add", self.op("MatMul", x, matrix.T), bias)

    def _integer_product(self, x: str, matrix: np.ndarray, levels: int) -> str:
        """``x @ matrix.T`` in integers, with a scale for each token and for each output channel.

        A few channels of a transformer are far larger than the rest, and would take up the whole
        range. Both factors are therefore multiplied by one orthogonal matrix, which spreads those
        channels over their neighbours and leaves the product as it is. No calibration is needed.
        This raises the mean cosine with the float32 vectors from 0.99 to 0.999.
        """
        width = matrix.shape[1]
        mixing = _mixing(int(np.gcd(width, MIXED_CHANNELS)))
        matrix = (matrix.reshape(-1, len(mixing)) @ mixing).reshape(matrix.shape)
        tiny = np.array(1e-30, np.float32)
        scales = np.maximum(np.abs(matrix).max(axis=1) / levels, tiny)
        integers = np.rint(matrix.T / scales).astype(np.int8)
        zero = np.array(levels, np.uint8)
        if x not in self._rounded:  # queries, keys and values share their input
            rows = self.op("MatMul", self.op("Reshape", x, np.array([-1, len(mixing)])), mixing)
            rows = self.op("Reshape", rows, np.array([-1, width]))
            largest = self.op("ReduceMax", self.op("Abs", rows), axes=[1], keepdims=0)
            steps = self.op("Max", self.op("Div", largest, np.array(levels, np.float32)), tiny)
            zeros = self.op("Expand", zero, self.op("Shape", steps))
            rounded = self.op("QuantizeLinear", rows, steps, zeros, axis=0)
            shape = self.op("Concat", self.op("Shape", x, end=2), np.array([-1]), axis=0)
            self._rounded[x] = self.op("Reshape", rounded, shape), self.op("Reshape", steps, shape)
        rounded, steps = self._rounded[x]
        return self.op("MatMulIntegerToFloat", rounded, integers, steps, scales, zero)

    def _constant(self, array: np.ndarray) -> str:
        name = f"constant_{len(self.constants)}"
        if array.nbytes < _SMALL:
            self.constants.append(numpy_helper.from_array(array, name))
            return name
        self.weights.write(bytes(-self.weights.tell() % _ALIGNMENT))
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(
            name=name, data_type=kind, dims=array.shape, data_location=TensorProto.EXTERNAL
        )
        place = {"location": self.location, "offset": self.weights.tell(), "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.weights.write(np.ascontiguousarray(array).data)
        self.constants.append(tensor)
        return name


def _mixing(size: int) -> np.ndarray:
    """An orthogonal Hadamard matrix. Irregular signs keep a run's mean out of a single channel."""
    signs = [1 if 0x9E3779B97F4A7C15 >> bit & 1 else -1 for bit in range(size)]
    hadamard = (-1.0) ** np.bitwise_count(np.arange(size)[:, None] & np.arange(size))
    return (np.array(signs)[:, None] * hadamard / np.sqrt(size)).astype(np.float32)
