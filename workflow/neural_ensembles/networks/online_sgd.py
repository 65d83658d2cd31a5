"""Online NCL with momentum (Yao, Fischer and Brown, section 2), with an ensemble in each SIMD lane.

The networks are too small to fill a register, but trials and λ values are many and execute the
same instructions. No operation crosses lanes, so the ensembles are independent.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from neural_ensembles.networks.architecture import Networks
from neural_ensembles.networks.losses import add_ncl_penalty
from neural_ensembles.networks.simd import (
    Vector,
    allocate_aligned,
    fma,
    get_view,
    load_vector,
    store,
)
from neural_ensembles.networks.vector_math import MEDIUM_TILE_WIDTH, logistic
from neural_ensembles.utils.jit import in_place_kernel, inline
from neural_ensembles.utils.threads import map_threads

MAX_UNROLLED_INPUTS = 6  # wider data gains nothing from a specialized kernel
MIN_LANES = 8  # the widest group has MEDIUM_TILE_WIDTH lanes, which limits register spills
ORDERS = ("fixed", "shuffled", "drawn")

# Knuth's linear congruential generator, of which only the high 32 bits are used.
_MULTIPLIER = np.uint64(6364136223846793005)
_INCREMENT = np.uint64(1442695040888963407)
_SHIFT = np.uint64(32)


class OnlineSGD:
    """The training state of many ensembles of logistic networks: one hidden layer, one output.

    `initial` is ordered by ensemble, then member. Member m uses its first `widths[m]` hidden units.
    With `order="fixed"`, all ensembles take the rows as given. Otherwise each uses its entry of
    `seeds` to shuffle the rows in every epoch ("shuffled") or to sample them with replacement
    ("drawn"). `rate` is one learning rate, or one for each ensemble.
    """

    def __init__(
        self,
        initial: Networks,
        widths: list[int],
        rate: ArrayLike,
        momentum: float,
        order: str = "fixed",
        seeds: np.ndarray | None = None,
    ) -> None:
        self._architecture = initial.architecture
        self._widths = np.array(widths, np.intp)
        self._momentum = np.float32(momentum)
        self._order = order
        ensemble_count = len(initial) // len(widths)
        hidden, output = initial.layers
        is_used = np.arange(hidden.shape[2]) < np.tile(self._widths, ensemble_count)[:, None]
        is_used = np.pad(is_used, [(0, 0), (0, 1)], constant_values=True)  # the bias
        self._hidden = _to_state(hidden.swapaxes(1, 2), ensemble_count)
        self._output = _to_state(output[..., 0] * is_used, ensemble_count)
        self._rates = np.broadcast_to(np.asarray(rate, np.float32), ensemble_count)
        self._rng_states = np.zeros(ensemble_count, np.uint64) if seeds is None else seeds.copy()

    def run_epochs(self, X: np.ndarray, y: np.ndarray, lams: np.ndarray, epoch_count: int) -> None:
        """Continue training. `lams[e, i, j]` is ensemble e's λ between members i and j."""
        member_count, input_count = len(self._widths), X.shape[1]
        data = np.ascontiguousarray(np.column_stack([X, y]), np.float32)
        unrolled_count = input_count if input_count <= MAX_UNROLLED_INPUTS else 0
        row_indices = np.arange(len(X) if self._order == "shuffled" else 0, dtype=np.uint32)

        def train_group(group: np.ndarray) -> None:
            hidden, output = _to_lanes(self._hidden[group]), _to_lanes(self._output[group])
            rng_states = self._rng_states[group]
            _make_kernel(unrolled_count, len(group), self._order)(
                hidden=hidden,
                output=output,
                units=allocate_aligned(*output.shape[:2], len(group)),
                data=data,
                lane_rows=allocate_aligned(2, input_count + 1, len(group)),
                permutations=np.tile(row_indices, (len(group), 1)),
                rng_states=rng_states,
                widths=self._widths,
                penalties=_to_lanes(lams[group] / member_count),
                rates=_to_lanes(self._rates[group]),
                momentum=self._momentum,
                step_count=epoch_count * len(X),
            )
            self._hidden[group] = np.moveaxis(hidden, -1, 0)
            self._output[group] = np.moveaxis(output, -1, 0)
            self._rng_states[group] = rng_states

        map_threads(train_group, _split_into_groups(len(lams)))

    def get_networks(self) -> Networks:
        networks = self._architecture.allocate_networks(len(self._rates) * len(self._widths))
        hidden, output = networks.layers
        hidden.swapaxes(1, 2)[:] = self._hidden[..., 0].reshape(-1, *self._hidden.shape[2:4])
        output[:] = self._output[..., 0].reshape(output.shape)
        return networks

    def retain_ensembles(self, mask: np.ndarray) -> None:
        """Drop the ensembles outside `mask`, which frees their lanes."""
        self._hidden, self._output = self._hidden[mask], self._output[mask]
        self._rates, self._rng_states = self._rates[mask], self._rng_states[mask]


def _to_state(layer: np.ndarray, ensemble_count: int) -> np.ndarray:
    """Convert `[network, ...]` to `[ensemble, member, ..., weight or velocity]`."""
    weights = layer.reshape(ensemble_count, -1, *layer.shape[1:])
    return np.stack([weights, np.zeros_like(weights)], axis=-1)


def _split_into_groups(ensemble_count: int) -> list[np.ndarray]:
    """Return the ensemble in each lane of each group. Spare lanes repeat the last ensemble.

    The last groups are narrower, which is slower per lane but leaves fewer lanes idle.
    """
    lanes = np.arange(math.ceil(ensemble_count / MIN_LANES) * MIN_LANES)
    ensembles, groups = np.minimum(lanes, ensemble_count - 1), []
    while len(ensembles):
        width = min(MEDIUM_TILE_WIDTH, 2 ** int(math.log2(len(ensembles))))
        groups.append(ensembles[:width])
        ensembles = ensembles[width:]
    return groups


def _to_lanes(values: np.ndarray) -> np.ndarray:
    """Convert `[ensemble, ...]` to aligned float32 `[..., lane]`."""
    lanes = allocate_aligned(*values.shape[1:], len(values))
    lanes[:] = np.moveaxis(values, 0, -1)
    return lanes


@inline
def _draw_index(rng_states: np.ndarray, lane: int, stop: int) -> np.uint64:
    rng_states[lane] = rng_states[lane] * _MULTIPLIER + _INCREMENT
    return ((rng_states[lane] >> _SHIFT) * np.uint64(stop)) >> _SHIFT


@inline
def _draw_shuffled(rows: np.ndarray, rng_states: np.ndarray, lane: int, step: int) -> np.uint64:
    """Take one step of the Fisher-Yates shuffle of `rows[lane]`, and return the row it selects."""
    index = np.uint64(step) + _draw_index(rng_states, lane, rows.shape[1] - step)
    row = rows[lane, index]
    rows[lane, index], rows[lane, step] = rows[lane, step], row
    return np.uint64(row)


@cache
def _make_kernel(unrolled_count: int, lane_count: int, order: str) -> Callable[..., None]:
    """Compile for a constant input count, which unrolls the inner loops, or with 0 for any."""
    is_fixed, is_shuffled = order == "fixed", order == "shuffled"

    def train_lanes(
        hidden: np.ndarray,
        output: np.ndarray,
        units: np.ndarray,
        data: np.ndarray,
        lane_rows: np.ndarray,
        permutations: np.ndarray,
        rng_states: np.ndarray,
        widths: np.ndarray,
        penalties: np.ndarray,
        rates: np.ndarray,
        momentum: float,
        step_count: int,
    ) -> None:
        input_count = unrolled_count if unrolled_count else data.shape[1] - 1

        def load(array: np.ndarray, index: tuple) -> Vector:
            return load_vector(array, index, lane_count)

        def get_cell(row: int, column: int) -> Vector | float:
            """Return an input or the target: a scalar for all lanes, or a value for each."""
            if is_fixed:
                return data[np.uintp(row), np.uintp(column)]
            return load_vector(lane_rows, (row, column), lane_count)

        def select_row(step: int) -> int:
            """Return the `row` for `get_cell`. Drawn rows alternate between two buffers."""
            if is_fixed:
                return step % len(data)
            for lane in range(lane_count):
                if is_shuffled:
                    source = _draw_shuffled(permutations, rng_states, lane, step % len(data))
                else:
                    source = _draw_index(rng_states, lane, len(data))
                for column in range(input_count + 1):
                    lane_rows[step & 1, column, lane] = data[source, column]
            return step & 1

        def update_weight(weights: np.ndarray, index: tuple, change: Vector) -> Vector:
            velocity = fma(momentum, load(weights, index + (1,)), change)  # noqa: RUF005
            weight = load(weights, index) + velocity
            store(weights, index + (1,), velocity)  # noqa: RUF005
            store(weights, index, weight)
            return weight

        member_count = len(widths)
        last = output.shape[1] - 1  # the index of the bias in `output`, and of Fᵢ in `units`
        # These change no shape, but make the strides known to the compiler.
        data = get_view(data, (0,), (len(data), input_count + 1))
        hidden = get_view(hidden, (0,), (member_count, last, input_count + 1, 2, lane_count))
        output = get_view(output, (0,), (member_count, last + 1, 2, lane_count))
        units = get_view(units, (0,), (member_count, last + 1, lane_count))
        lane_rows = get_view(lane_rows, (0,), (2, input_count + 1, lane_count))
        penalties = get_view(penalties, (0,), (member_count, member_count, lane_count))

        # Between steps, `units` holds the net inputs for the next row. They are summed while the
        # weights are updated, which saves a pass over the weights.
        next_row = select_row(0) if step_count else 0
        for m in range(member_count):
            for h in range(widths[m]):
                total = load(hidden, (m, h, input_count))
                for i in range(input_count):
                    total = fma(get_cell(next_row, i), load(hidden, (m, h, i)), total)
                store(units, (m, h), total)
        for step in range(step_count):
            row = next_row
            if step + 1 < step_count:
                next_row = select_row(step + 1)
            for m in range(member_count):
                total = load(output, (m, last))
                for h in range(widths[m]):
                    unit = logistic(load(units, (m, h)))
                    store(units, (m, h), unit)
                    total = fma(unit, load(output, (m, h)), total)
                store(units, (m, last), total)
            for m in range(member_count):
                store(units, (m, last), logistic(load(units, (m, last))))
            for m in range(member_count):
                # The gradient of equations 1 and 2: (Fᵢ - d) - Σⱼ λᵢⱼ (Fᵢ - Fⱼ) / N.
                f = load(units, (m, last))
                error = f - get_cell(row, input_count)
                for j in range(member_count):
                    other = load(units, (j, last))
                    error = add_ncl_penalty(error, f, other, load(penalties, (m, j)))
                delta = error * (f * (f - 1.0) * load(rates, (0,)))
                update_weight(output, (m, last), delta)
                for h in range(widths[m]):
                    unit = load(units, (m, h))
                    unit_delta = delta * (load(output, (m, h)) * unit * (1.0 - unit))
                    update_weight(output, (m, h), delta * unit)
                    total = update_weight(hidden, (m, h, input_count), unit_delta)
                    for i in range(input_count):
                        weight = update_weight(hidden, (m, h, i), unit_delta * get_cell(row, i))
                        total = fma(get_cell(next_row, i), weight, total)
                    store(units, (m, h), total)

    # Each variant needs its own cache files: see `kernel`.
    train_lanes.__qualname__ = f"train_{unrolled_count}_{lane_count}_{order}"
    return in_place_kernel(train_lanes)
