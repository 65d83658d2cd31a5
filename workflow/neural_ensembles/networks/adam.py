"""Mini-batch AdamW with a cosine schedule, weight averaging and a learned scale for each input."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neural_ensembles.networks import simd, solver
from neural_ensembles.networks.architecture import Architecture, Networks
from neural_ensembles.networks.dense import FAN_IN, STRIDE, Blocks, Workspace, compute_mean_loss
from neural_ensembles.networks.simd import CACHE_LINE, Vector, allocate_aligned, fma, store
from neural_ensembles.networks.solver import WeightedRows
from neural_ensembles.networks.vector_math import BLOCK_SIZE
from neural_ensembles.utils.jit import in_place_kernel, inline, routine

BETA1, BETA2, EPSILON = 0.9, 0.99, 1e-9
WARMUP_FRACTION = 0.02
BATCHES_PER_EPOCH, MAX_BATCH_SIZE = 64, 1024  # on a large table, the batch size grows to match
MAX_VALIDATION_ROWS = 20_000
MIN_EARLY_STOPPING_ROUNDS = 4
CONVERGENCE_ROUNDS = 6

# The first axis of the optimizer state. Training uses SCALED, which is VALUES times the input
# scales. AVERAGE, its exponential moving average, is validated and returned.
VALUES, GRADIENT, MOMENT1, MOMENT2, SCALED, AVERAGE = range(6)

load, broadcast = simd.make_vector_ops(CACHE_LINE)


class _Step(NamedTuple):
    """The bias-corrected learning rate and the decay factor, of the weights and of the scales."""

    rate: float
    decay: float
    scale_rate: float
    scale_decay: float
    average_rate: float  # the weight of the newest values in the moving average


@dataclass(frozen=True)
class Adam(solver.Solver):
    """Trains for `epochs`, clipped to between `min_steps` and `max_steps` steps.

    It validates `validation_count` times, and stops after `early_stopping_rounds` validations
    without improvement, or sooner if the best was early. The moving average spans about `window`
    of the planned steps. The scales of levels and bins start below 1, so networks start smooth.
    """

    epochs: int = 40
    min_steps: int = 400
    max_steps: float = 6000
    batch: int = 128
    rate: float = 0.01
    decay: float = 0.15
    scale_rate: float = 40.0
    scale_decay: float = 3.0
    level_scale: float = 0.5
    bin_scale: float = 0.15
    window: float = 0.05
    validation_count: int = 40
    early_stopping_rounds: int = 10
    tolerance: float = 0.0

    def train_ensemble(
        self,
        networks: Networks,
        training: WeightedRows,
        validation: WeightedRows,
        rng: np.random.Generator,
        lam: float,
    ) -> np.ndarray:
        architecture = networks.architecture
        rows = np.flatnonzero(training.weights)
        training = training._replace(weights=training.weights / training.weights[rows].mean())
        batch_size = len(rows) // BATCHES_PER_EPOCH // BLOCK_SIZE * BLOCK_SIZE
        batch_size = min(max(self.batch, min(batch_size, MAX_BATCH_SIZE)), len(rows))
        step_count = min(max(self.epochs * len(rows) // batch_size, self.min_steps), self.max_steps)
        steps_per_round = math.ceil(step_count / self.validation_count)

        state = allocate_aligned(6, *networks.values.shape)
        state[[VALUES, SCALED, AVERAGE]] = networks.values
        scales = self._initialize_scales(networks)
        blocks = solver.allocate_blocks(architecture, batch_size)
        holdout = solver.to_blocks(architecture, validation, MAX_VALIDATION_ROWS)
        work = architecture.allocate_workspace(len(networks))
        shuffled_rows = _iterate_chunks(rows, steps_per_round * batch_size, rng)

        run_steps = self._make_step_function(architecture)
        curve, best_round, best_loss = [], 0, np.inf
        for index, steps in enumerate(self._make_schedule(steps_per_round)):
            batches = next(shuffled_rows).reshape(steps_per_round, batch_size)
            loss = run_steps(state, scales, batches, steps, training, blocks, lam, work)
            no_rows = batches[:0]
            holdout_loss = _run_steps(state, scales, no_rows, steps, training, holdout, 1.0, work)
            curve.append((loss, holdout_loss if len(holdout.x) else np.nan))
            if not holdout_loss > best_loss:
                best_round, best_loss = index, holdout_loss
                networks.values[:] = state[AVERAGE]
            limit = min(self.early_stopping_rounds, MIN_EARLY_STOPPING_ROUNDS + best_round // 2)
            if index - best_round >= limit or self._has_converged(curve):
                break
        return np.array(curve)

    def _make_step_function(self, architecture: Architecture) -> Callable[..., float]:
        """Return the function that takes a round's steps. `MonotonicAdam` adds a projection."""
        return _run_steps

    def _has_converged(self, curve: list[tuple[float, float]]) -> bool:
        """Return whether the last rounds cut the validation loss by under `tolerance` of it."""
        losses = [loss for _, loss in curve]
        earlier = min(losses[:-CONVERGENCE_ROUNDS], default=np.inf)
        return earlier - min(losses) < self.tolerance * abs(min(losses))

    def _initialize_scales(self, networks: Networks) -> np.ndarray:
        """Return the optimizer state of the input scales, `[field, member, input]`."""
        architecture = networks.architecture
        line_count = math.ceil(architecture.layer_table[0, FAN_IN] / CACHE_LINE)
        first_level = architecture.widths[0] + 1
        first_bin = first_level + sum(architecture.embeddings.level_counts)
        scales = allocate_aligned(4, len(networks), line_count * CACHE_LINE)
        scales[VALUES] = 1
        scales[VALUES, :, first_level:] = self.level_scale
        scales[VALUES, :, first_bin:] = self.bin_scale
        return scales

    def _make_schedule(self, steps_per_round: int) -> np.ndarray:
        """Return `[round, step, field]`, with the fields of `_Step`."""
        step_count = steps_per_round * self.validation_count
        t = np.arange(1.0, step_count + 1)
        cosine = (1 + np.cos(np.pi * t / step_count)) / 2
        rate = self.rate * np.minimum(t / step_count / WARMUP_FRACTION, cosine)
        corrected = rate * np.sqrt(1 - BETA2**t) / (1 - BETA1**t)
        decay, scale_decay = 1 - rate * self.decay, 1 - rate * self.scale_decay
        average_rate = np.clip(5 / t, min(1 / (self.window * step_count), 1), 1)
        fields = corrected, decay, corrected * self.scale_rate, scale_decay, average_rate
        return np.stack(fields, axis=1, dtype=np.float32).reshape(-1, steps_per_round, len(fields))


def _iterate_chunks(rows: np.ndarray, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield chunks of `size` from an endless sequence of permutations of `rows`."""
    queue = rows[:0]
    while True:
        permutations = [rng.permutation(rows) for _ in range(len(queue), size, len(rows))]
        queue = np.concatenate([queue, *permutations])
        yield queue[:size]
        queue = queue[size:]


@in_place_kernel
def _run_steps(
    state: np.ndarray,
    scales: np.ndarray,
    batches: np.ndarray,
    steps: np.ndarray,
    data: WeightedRows,
    blocks: Blocks,
    lam: float,
    work: Workspace,
) -> float:
    """Take a step for each row of `batches`, and return the mean loss.

    Without batches, return the loss of AVERAGE on `blocks` as they are. A separate kernel for that
    would compile the networks' code again, which takes seconds.
    """
    if not len(batches):
        return compute_mean_loss(state[AVERAGE], state[GRADIENT, :0], blocks, lam, work)
    loss = 0.0
    for t in range(len(batches)):
        solver.fill_blocks(blocks, data, batches[t], work.layout, 1 / batches.shape[1])
        loss += compute_mean_loss(state[SCALED], state[GRADIENT], blocks, lam, work)
        step = _Step(steps[t, 0], steps[t, 1], steps[t, 2], steps[t, 3], steps[t, 4])
        for member in range(state.shape[1]):
            _update_member(state, scales, work.layers, member, step)
    return loss / len(batches)


@routine
def _update_member(
    state: np.ndarray, scales: np.ndarray, layers: np.ndarray, m: int, step: _Step
) -> None:
    """Update the input scales, then the first layer, then the other layers."""
    fan_in, stride = layers[0, FAN_IN], layers[0, STRIDE]
    for row in range(fan_in):
        total = broadcast(0.0)
        for i in range(row * stride, (row + 1) * stride, CACHE_LINE):
            total = fma(load(state, (GRADIENT, m, i)), load(state, (VALUES, m, i)), total)
        scales[GRADIENT, m, row] = simd.reduce_sum(total)
    for i in range(0, scales.shape[2], CACHE_LINE):
        _apply_adam(scales, m, i, 1.0, step.scale_rate, step.scale_decay)
    for row in range(fan_in):
        for i in range(row * stride, (row + 1) * stride, CACHE_LINE):
            _update_weights(state, m, i, scales[VALUES, m, row], step)
    for i in range(fan_in * stride, state.shape[2], CACHE_LINE):
        _update_weights(state, m, i, 1.0, step)


@inline
def _update_weights(state: np.ndarray, m: int, i: int, scale: float, step: _Step) -> None:
    value = _apply_adam(state, m, i, scale, step.rate, step.decay) * scale
    average = load(state, (AVERAGE, m, i))
    store(state, (SCALED, m, i), value)
    store(state, (AVERAGE, m, i), fma(step.average_rate, value - average, average))


@inline
def _apply_adam(
    state: np.ndarray, m: int, i: int, scale: float, rate: float, decay: float
) -> Vector:
    gradient = load(state, (GRADIENT, m, i)) * scale
    square = fma(gradient, gradient, EPSILON**2)
    moment1 = _flush_to_zero(fma(BETA1, load(state, (MOMENT1, m, i)), (1 - BETA1) * gradient))
    moment2 = fma(BETA2, load(state, (MOMENT2, m, i)), square * (1 - BETA2))
    update = -rate * moment1 / simd.sqrt(moment2)
    value = _flush_to_zero(fma(decay, load(state, (VALUES, m, i)), update))
    store(state, (MOMENT1, m, i), moment1)
    store(state, (MOMENT2, m, i), moment2)
    store(state, (VALUES, m, i), value)
    return value


@inline
def _flush_to_zero(x: Vector) -> Vector:
    """Round tiny values to 0, because subnormals are slow on many processors."""
    return (x + 1e-6) - 1e-6
