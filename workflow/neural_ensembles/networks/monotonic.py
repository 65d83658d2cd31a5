"""Networks that are monotonic in some inputs, trained by projected Adam.

Each unit has a sign: 1 or -1 if it rises or falls with the constrained inputs, and 0 if it does not
depend on them. A weight from a signed unit has the product of the two units' signs, so every path
from a constrained input to the output has that input's sign, for any nondecreasing activation.
With both signs in a layer, ReLU units fit concave as well as convex functions. The weights from the
other inputs are free, so those can interact with the constrained ones.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from neural_ensembles.networks.adam import AVERAGE, SCALED, VALUES, Adam
from neural_ensembles.networks.architecture import Architecture

HIDDEN_SIGNS = (1, -1, 1, -1, 0)  # repeated along each hidden layer
OUTPUT_SIGNS = {1: (1,), 2: (-1, 1)}  # by output count: a value, or the logits of two classes


@dataclass(frozen=True)
class MonotonicAdam(Adam):
    """Clips the weights to their signs after every step. `input_signs` are of the first inputs."""

    input_signs: tuple[int, ...] = ()

    def _make_step_function(self, architecture: Architecture) -> Callable[..., float]:
        run_steps = super()._make_step_function(architecture)
        row_signs = self._get_row_signs(architecture)
        lower, upper = _compute_weight_bounds(architecture, row_signs)
        signed_rows = np.flatnonzero(row_signs)

        def run_projected_steps(
            state: np.ndarray,
            scales: np.ndarray,
            batches: np.ndarray,
            steps: np.ndarray,
            *rest: object,
        ) -> float:
            loss, input_scales = 0.0, scales[VALUES]
            for t in range(len(batches)):
                loss += run_steps(state, scales, batches[t : t + 1], steps[t : t + 1], *rest)
                input_scales[:, signed_rows] = np.maximum(input_scales[:, signed_rows], 0)
                for weights in state[VALUES], state[SCALED], state[AVERAGE]:
                    np.maximum(weights, lower, out=weights)
                    np.minimum(weights, upper, out=weights)
            return loss / len(batches)

        return run_projected_steps

    def _get_row_signs(self, architecture: Architecture) -> np.ndarray:
        """Return the sign of each row of the first layer: inputs, bias, levels, then bins."""
        layout = architecture.embeddings.layout
        dense = np.pad(self.input_signs, (0, architecture.widths[0] + 1 - len(self.input_signs)))
        embedded = np.pad(dense[layout.columns], (layout.category_count, 0))
        return np.append(dense, np.repeat(embedded, np.diff(layout.starts)))


def _compute_weight_bounds(architecture: Architecture, row_signs: np.ndarray) -> np.ndarray:
    """Return the lower and upper bounds, in the layout of `Networks.values`."""
    _, *hidden_widths, output_count = architecture.widths
    unit_signs = [np.resize(HIDDEN_SIGNS, width) for width in hidden_widths]
    sources = [row_signs, *(np.append(signs, 0) for signs in unit_signs)]  # the bias is free
    destinations = [*unit_signs, np.array(OUTPUT_SIGNS[output_count])]
    bounds = architecture.allocate_networks(2)
    for (lower, upper), source, destination in zip(
        bounds.layers, sources, destinations, strict=True
    ):
        is_free, signs = source[:, None] == 0, np.outer(source, destination)
        lower[is_free | (signs < 0)] = -np.inf
        upper[is_free | (signs > 0)] = np.inf
    return bounds.values
