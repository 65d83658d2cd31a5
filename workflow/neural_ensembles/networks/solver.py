"""The base class of the solvers for dense networks, and the conversion of their data to blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from neural_ensembles.networks.architecture import Architecture, Networks
from neural_ensembles.networks.dense import Blocks
from neural_ensembles.networks.embeddings import EmbeddingLayout, gather_inputs
from neural_ensembles.networks.simd import allocate_aligned
from neural_ensembles.networks.vector_math import BLOCK_SIZE, gather_rows
from neural_ensembles.utils.jit import in_place_kernel
from neural_ensembles.utils.threads import map_threads


class WeightedRows(NamedTuple):
    """Inputs, targets (one-hot for classes) and row weights. X and Y are float32 in C order."""

    X: np.ndarray
    Y: np.ndarray
    weights: np.ndarray

    def multiply_weights(self, counts: np.ndarray) -> WeightedRows:
        return self._replace(weights=np.multiply(counts, self.weights, dtype=float))


class TrainingResult(NamedTuple):
    """`curves` has an array `[step, training or validation loss]` for each ensemble."""

    networks: Networks
    curves: list[np.ndarray]

    @classmethod
    def from_parts(cls, parts: list[TrainingResult]) -> TrainingResult:
        values = [part.networks.values for part in parts]
        curves = [curve for part in parts for curve in part.curves]
        return cls(Networks.from_parts(parts[0].networks.architecture, values), curves)


class Solver(ABC):
    def train(
        self,
        initial: Networks,
        data: WeightedRows,
        training: np.ndarray,
        validation: np.ndarray,
        rng: np.random.Generator,
        lam: float = 0.0,
        on_network_trained: Callable[[], object] = lambda: None,
    ) -> TrainingResult:
        """Train ensembles in parallel. Independent networks are ensembles of one member.

        Ensemble e starts from the e-th equal slice of `initial`. `training[e]` and `validation[e]`
        give its count of each row of `data`. It returns the weights with the lowest validation
        loss or, without validation rows, the last weights.
        """
        member_count, rngs = len(initial) // len(training), rng.spawn(len(training))

        def train_slice(e: int) -> TrainingResult:
            networks = initial[e * member_count : (e + 1) * member_count]
            partitions = data.multiply_weights(training[e]), data.multiply_weights(validation[e])
            curve = self.train_ensemble(networks, *partitions, rngs[e], float(lam))
            if not (np.isfinite(networks.values).all() and np.isfinite(curve[:, 0]).all()):
                raise FloatingPointError("Training diverged. Lower learning_rate or scale X and y.")
            on_network_trained()
            return TrainingResult(networks, [curve])

        return TrainingResult.from_parts(map_threads(train_slice, range(len(training))))

    @abstractmethod
    def train_ensemble(
        self,
        networks: Networks,
        training: WeightedRows,
        validation: WeightedRows,
        rng: np.random.Generator,
        lam: float,
    ) -> np.ndarray:
        """Train one ensemble in place, and return its learning curve."""


def allocate_blocks(architecture: Architecture, row_count: int) -> Blocks:
    x = architecture.allocate_input_blocks(row_count)
    y = allocate_aligned(len(x), architecture.widths[-1], BLOCK_SIZE)
    return Blocks(x, y, allocate_aligned(len(x), BLOCK_SIZE))


def to_blocks(architecture: Architecture, data: WeightedRows, max_rows: int = 0) -> Blocks:
    """Convert the rows with nonzero weight or, if given, `max_rows` evenly spaced ones."""
    rows = np.flatnonzero(data.weights)
    if 0 < max_rows < len(rows):
        rows = rows[np.arange(max_rows) * len(rows) // max_rows]
    blocks = allocate_blocks(architecture, len(rows))
    scale = 1 / (data.weights[rows].sum() or 1)
    fill_blocks(blocks, data, rows, architecture.embeddings.layout, scale)
    return blocks


@in_place_kernel
def fill_blocks(
    blocks: Blocks, data: WeightedRows, rows: np.ndarray, layout: EmbeddingLayout, scale: float
) -> None:
    """Copy `rows` of `data` into `blocks`, and multiply their weights by `scale`."""
    for b in range(len(blocks.x)):
        block_rows = rows[b * BLOCK_SIZE : (b + 1) * BLOCK_SIZE]
        gather_inputs(data.X, block_rows, layout, blocks.x[b])
        gather_rows(data.Y, block_rows, 0, blocks.y[b])
        for lane in range(BLOCK_SIZE):
            is_used = lane < len(block_rows)
            blocks.row_weights[b, lane] = data.weights[block_rows[lane]] * scale if is_used else 0
