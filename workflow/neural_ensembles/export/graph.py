"""Build an ONNX graph by tracing NumPy-style expressions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

# The oldest versions that have RegexFullMatch.
IR_VERSION = 9
OPSETS = {"": 20, "ai.onnx.ml": 2}

type Operand = Tensor | ArrayLike
type Attribute = Any  # an attribute value of an ONNX operator


class Graph:
    """A graph under construction. Generated names avoid the `reserved_names`."""

    def __init__(self, reserved_names: Iterable[str]) -> None:
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._names = set(reserved_names)

    def add_input(self, name: str, dtype: DTypeLike, description: str) -> Tensor:
        """Declare an input of shape `[rows, 1]`."""
        tensor = Tensor(self, name, np.dtype(dtype))
        self.inputs.append(_make_value_info(tensor, 1, description))
        return tensor

    def add_output(self, name: str, tensor: Tensor, width: int, description: str) -> None:
        output = Tensor(self, self._reserve_name(name), tensor.dtype)
        self._nodes.append(helper.make_node("Identity", [tensor.name], [output.name]))
        self.outputs.append(_make_value_info(output, width, description))

    def add_constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        array = np.asarray(value, dtype)
        name = self._reserve_name(f"constant{len(self._constants)}")
        self._constants.append(numpy_helper.from_array(array, name))
        return Tensor(self, name, array.dtype)

    def add_node(
        self, operator: str, inputs: Sequence[Tensor], *dtypes: DTypeLike, **attributes: Attribute
    ) -> list[Tensor]:
        """Return the operator's outputs, one for each of the `dtypes`."""
        names = [self._reserve_name(f"{operator}{len(self._nodes)}") for _ in dtypes]
        input_names = [tensor.name for tensor in inputs]
        self._nodes.append(helper.make_node(operator, input_names, names, **attributes))
        return [Tensor(self, name, np.dtype(d)) for name, d in zip(names, dtypes, strict=True)]

    def to_model(self, name: str, **fields: str) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, name, self.inputs, self.outputs, self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets, **fields)

    def _reserve_name(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name


@dataclass(frozen=True, eq=False)
class Tensor:
    """A symbolic value. An operand that is an array or a scalar becomes a constant of its dtype."""

    graph: Graph
    name: str
    dtype: np.dtype

    def apply_op(
        self, name: str, *others: Operand, dtype: DTypeLike | None = None, **attributes: Attribute
    ) -> Tensor:
        inputs = [self, *map(self.to_tensor, others)]
        return self.graph.add_node(name, inputs, dtype or self.dtype, **attributes)[0]

    def to_tensor(self, value: Operand, dtype: DTypeLike | None = None) -> Tensor:
        """Convert `value` to a tensor of the same graph, by default with this tensor's dtype."""
        if isinstance(value, Tensor):
            return value
        return self.graph.add_constant(value, dtype or self.dtype)

    def __add__(self, other: Operand) -> Tensor:
        return self.apply_op("Add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.apply_op("Sub", other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.apply_op("Mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.apply_op("Div", other)

    def __matmul__(self, other: Operand) -> Tensor:
        return self.apply_op("MatMul", other)

    def __lt__(self, other: Operand) -> Tensor:
        return self.apply_op("Less", other, dtype=bool)

    def is_equal(self, other: Operand) -> Tensor:
        return self.apply_op("Equal", other, dtype=bool)

    def is_nan(self) -> Tensor:
        return self.apply_op("IsNaN", dtype=bool)

    def match_regex(self, pattern: str) -> Tensor:
        return self.apply_op("RegexFullMatch", dtype=bool, pattern=pattern)

    def astype(self, dtype: DTypeLike) -> Tensor:
        onnx_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.apply_op("Cast", dtype=dtype, to=onnx_type)

    def clip(self, low: Operand, high: Operand) -> Tensor:
        return self.apply_op("Max", low).apply_op("Min", high)

    def take(self, indices: Operand, axis: int = 0) -> Tensor:
        return self.apply_op("Gather", self.to_tensor(indices, np.int64), axis=axis)

    def unsqueeze(self, axis: int) -> Tensor:
        return self.apply_op("Unsqueeze", self.to_tensor([axis], np.int64))

    def reshape(self, *shape: int) -> Tensor:
        return self.apply_op("Reshape", self.to_tensor(shape, np.int64))

    def sum(self, axis: int) -> Tensor:
        return self.apply_op("ReduceSum", self.to_tensor([axis], np.int64), keepdims=0)

    def argmax(self) -> Tensor:
        """Return `np.argmax(self, axis=-1, keepdims=True)`."""
        return self.apply_op("ArgMax", dtype=np.int64, axis=-1)

    def replace_where(self, mask: Tensor, value: Operand) -> Tensor:
        return self.graph.add_node("Where", [mask, self.to_tensor(value), self], self.dtype)[0]

    def index_into(self, table: ArrayLike, dtype: DTypeLike | None = None, axis: int = 0) -> Tensor:
        """Return `np.take(table, self, axis)`."""
        return self.graph.add_constant(table, dtype).take(self, axis)

    def search_sorted(self, ordered: np.ndarray) -> Tensor:
        """Return `np.searchsorted(ordered, self)`. ONNX lacks it, so this unrolls a bisection."""
        step_count = max(len(ordered).bit_length(), 1)
        padded = np.full(2**step_count, np.inf)
        padded[1 : len(ordered) + 1] = ordered
        table, index = self.to_tensor(padded), self.to_tensor(0, np.int64)
        for step in reversed(range(step_count)):
            candidate = index + 2**step
            index = index.replace_where(table.take(candidate) < self, candidate)
        return index

    def find_indices(self, keys: np.ndarray, default: int) -> Tensor:
        """Return each value's index in the unique `keys`, or `default` if it is absent or NaN."""
        order = np.argsort(keys)[: np.count_nonzero(~np.isnan(keys))]
        ranks = self.search_sorted(keys[order])
        is_match = ranks.index_into(np.append(keys[order], np.nan), self.dtype).is_equal(self)
        defaults = self.to_tensor(default, np.int64)
        return defaults.replace_where(is_match, ranks.index_into(np.append(order, 0), np.int64))

    def look_up(self, table: Mapping[str, int] | Mapping[int, int], default: Tensor) -> Tensor:
        """Return the entry of `table` for each string or int64, or else that of `default`."""
        attributes: dict[str, Attribute] = {
            "keys_strings" if self.dtype == object else "keys_int64s": list(table),
            "values_int64s": list(table.values()),
            "default_int64": -1,
        }
        entries = self.apply_op("LabelEncoder", dtype=np.int64, domain="ai.onnx.ml", **attributes)
        return entries.replace_where(entries < 0, default)


def concatenate_columns(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].apply_op("Concat", *tensors[1:], axis=1)


def _make_value_info(tensor: Tensor, width: int, description: str) -> onnx.ValueInfoProto:
    onnx_type = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_value_info(tensor.name, onnx_type, ["rows", width], description)
