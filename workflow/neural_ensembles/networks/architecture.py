"""Network architectures, and the container of network weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from neural_ensembles.networks import dense
from neural_ensembles.networks.embeddings import Embeddings, TablePositions
from neural_ensembles.networks.losses import Loss, SquaredError
from neural_ensembles.networks.simd import CACHE_LINE, allocate_aligned
from neural_ensembles.networks.vector_math import ACTIVATIONS, BLOCK_SIZE


@dataclass(frozen=True)
class Architecture:
    """A multilayer perceptron. `widths` lists the dense inputs, hidden layers and outputs."""

    widths: tuple[int, ...]
    activation: str
    output_activation: str = "linear"
    loss: Loss = field(default_factory=SquaredError)
    embeddings: Embeddings = field(default_factory=Embeddings)

    @property
    def column_count(self) -> int:
        """The number of columns of X."""
        return self.widths[0] + self.embeddings.column_count

    @cached_property
    def layer_table(self) -> np.ndarray:
        """A row for each layer, with the columns that `dense` names."""
        activations = [self.activation] * (len(self.widths) - 2) + [self.output_activation]
        widths = (self.widths[0] + self.embeddings.row_count, *self.widths[1:])
        rows, first_weight, first_unit = [], 0, 0
        for (input_count, width), activation in zip(pairwise(widths), activations, strict=True):
            fan_in, stride = input_count + 1, math.ceil(width / CACHE_LINE) * CACHE_LINE
            activation_index = ACTIVATIONS.index(activation)
            rows.append((fan_in, width, stride, first_weight, first_unit, activation_index))
            first_weight += fan_in * stride
            first_unit += stride + 1
        return np.array(rows, np.intp)

    @cached_property
    def weight_count(self) -> int:
        return int(self.layer_table[:, dense.FAN_IN] @ self.layer_table[:, dense.WIDTH])

    @cached_property
    def _padded_weight_count(self) -> int:
        return int(self.layer_table[:, dense.FAN_IN] @ self.layer_table[:, dense.STRIDE])

    def allocate_workspace(self, member_count: int) -> dense.Workspace:
        strides = self.layer_table[:, dense.STRIDE].tolist()
        unit_count = sum(strides) + len(strides)
        activations = allocate_aligned(2, member_count, unit_count, BLOCK_SIZE)
        activations[0] = 1
        errors = allocate_aligned(unit_count + self.widths[-1], BLOCK_SIZE)
        shape = len(self.embeddings), BLOCK_SIZE
        return dense.Workspace(
            layers=self.layer_table,
            layout=self.embeddings.layout,
            loss=self.loss.spec,
            units=activations[0],
            derivatives=activations[1],
            errors=errors[:unit_count],
            ensemble=errors[unit_count:],
            transposed=allocate_aligned(max(strides) * BLOCK_SIZE),
            tables=allocate_aligned(member_count, self.embeddings.row_count, strides[0]),
            positions=TablePositions(np.zeros(shape, np.uint32), np.zeros(shape, np.float32)),
        )

    def allocate_input_blocks(self, row_count: int) -> np.ndarray:
        """Return `[block, input, row]` for `embeddings.gather_inputs`, with the bias set to 1."""
        input_count = self.widths[0] + 1 + self.embeddings.offset_count + len(self.embeddings)
        blocks = allocate_aligned(math.ceil(row_count / BLOCK_SIZE), input_count, BLOCK_SIZE)
        blocks[:, self.widths[0]] = 1
        return blocks

    def allocate_networks(self, count: int) -> Networks:
        return Networks(self, allocate_aligned(count, self._padded_weight_count))

    def initialize_networks(
        self, count: int, rng: np.random.Generator, init_scale: float | None = None
    ) -> Networks:
        """Draw weights uniformly from ±`init_scale`, by default Glorot's bound.

        The n-th network does not depend on `count`. Embeddings start at 0, so that a level or bin
        without training rows contributes nothing.
        """
        networks = self.allocate_networks(count)
        layers = networks.layers
        layers[0] = layers[0][:, : self.widths[0] + 1]
        sizes = [layer[0].size for layer in layers]
        draws = 2 * rng.random((count, sum(sizes)), np.float32) - 1
        for layer, values in zip(layers, np.split(draws, np.cumsum(sizes)[:-1], 1), strict=True):
            bound = init_scale or (6 / sum(layer.shape[1:])) ** 0.5
            layer[:] = values.reshape(layer.shape) * bound
        return networks


@dataclass(frozen=True, eq=False)
class Networks:
    """Networks of one architecture. Each is a row of `values`, zero-padded for SIMD."""

    architecture: Architecture
    values: np.ndarray

    @classmethod
    def from_parts(cls, architecture: Architecture, parts: Sequence[np.ndarray]) -> Networks:
        networks = architecture.allocate_networks(sum(map(len, parts)))
        np.concatenate(parts, out=networks.values)
        return networks

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> Networks:
        return Networks.from_parts(self.architecture, [self.values[index]])

    @property
    def layers(self) -> list[np.ndarray]:
        """A `[network, input, unit]` view of each layer. Rows are inputs, bias, then embeddings."""
        return [
            self.values[:, start : start + fan_in * stride].reshape(-1, fan_in, stride)[..., :width]
            for fan_in, width, stride, start, *_ in self.architecture.layer_table.tolist()
        ]

    def compute_outputs(self, X: np.ndarray) -> np.ndarray:
        """Return `[network, output, row]`, before the loss's inverse link."""
        architecture = self.architecture
        X = np.require(X, np.float32, ["C", "W"])
        if X.shape[1:] != (architecture.column_count,):
            raise ValueError(f"X must have shape (n, {architecture.column_count}), not {X.shape}.")
        blocks = architecture.allocate_input_blocks(len(X))
        shape = len(self), architecture.widths[-1], len(blocks) * BLOCK_SIZE
        outputs = np.empty(shape, np.float32)
        weights = np.require(self.values, np.float32, ["C", "W"])
        work = architecture.allocate_workspace(1)
        dense.compute_outputs(weights, X, np.arange(len(X)), blocks, work, outputs)
        return outputs[..., : len(X)]
