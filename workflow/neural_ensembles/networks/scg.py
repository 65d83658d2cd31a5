"""Scaled conjugate gradient (Møller 1993), with early stopping on validation rows."""

from dataclasses import dataclass

import numpy as np

from neural_ensembles.networks import simd
from neural_ensembles.networks.architecture import Networks
from neural_ensembles.networks.dense import Blocks, Workspace, compute_mean_loss
from neural_ensembles.networks.simd import CACHE_LINE, fma, store
from neural_ensembles.networks.solver import Solver, WeightedRows, to_blocks
from neural_ensembles.utils.jit import in_place_kernel, routine

SIGMA = 2.0**-8  # the finite-difference step for the curvature, large enough for float32
INITIAL_DAMPING, MAX_DAMPING = 5e-7, 1e15  # Møller's λ
MIN_GRADIENT_NORM = 1e-6

type _Objective = tuple[Blocks, float, float, Workspace]  # training rows, λ, decay, workspace

load, broadcast = simd.make_vector_ops(CACHE_LINE)


@dataclass(frozen=True)
class ConjugateGradient(Solver):
    """Stops after `early_stopping_rounds` steps without a lower validation loss.

    Each member's loss includes `decay` / 2 times the squared norm of its weights.
    """

    max_iterations: int = 1000
    early_stopping_rounds: int = 6
    decay: float = 0.0

    def train_ensemble(
        self,
        networks: Networks,
        training: WeightedRows,
        validation: WeightedRows,
        rng: np.random.Generator,
        lam: float,
    ) -> np.ndarray:
        architecture = networks.architecture
        buffers = simd.allocate_aligned(5, *networks.values.shape)
        work = architecture.allocate_workspace(len(networks))
        objective = to_blocks(architecture, training), float(lam), float(self.decay), work
        holdout = to_blocks(architecture, validation)
        restart_interval = len(networks) * architecture.weight_count
        curve = np.full((self.max_iterations + 1, 2), np.nan)
        limits = self.early_stopping_rounds, restart_interval
        step_count = _run_scg(networks.values, buffers, objective, holdout, curve, *limits)
        return curve[: step_count + 1].copy()


@routine
def _compute_dot(a: np.ndarray, b: np.ndarray) -> float:
    sums = broadcast(0.0)
    for i in range(0, a.size, CACHE_LINE):
        sums = fma(load(a, (0, i)), load(b, (0, i)), sums)
    return np.float64(simd.reduce_sum(sums))


@routine
def _set_sum(out: np.ndarray, a: float, x: np.ndarray, b: float, y: np.ndarray) -> None:
    """Set `out` to `a * x + b * y`."""
    for i in range(0, out.size, CACHE_LINE):
        store(out, (0, i), fma(a, load(x, (0, i)), b * load(y, (0, i))))


@routine
def _evaluate_objective(weights: np.ndarray, gradient: np.ndarray, objective: _Objective) -> float:
    blocks, lam, decay, work = objective
    loss = compute_mean_loss(weights, gradient, blocks, lam, work)
    if decay:
        _set_sum(gradient, 1.0, gradient, decay, weights)
        loss += decay / 2 * _compute_dot(weights, weights) / len(weights)
    return loss


@in_place_kernel
def _run_scg(
    best: np.ndarray,
    buffers: np.ndarray,
    objective: _Objective,
    holdout: Blocks,
    curve: np.ndarray,
    early_stopping_rounds: int,
    restart_interval: int,
) -> int:
    """Update `best`, fill `curve` with a row for each successful step, and return the step count.

    Symbols and step numbers follow Møller's section 5: weights w, gradient g and direction p.
    """
    w, g, p, trial_w, trial_g = buffers[0], buffers[1], buffers[2], buffers[3], buffers[4]
    has_holdout, work = len(holdout.x) > 0, objective[3]
    _set_sum(w, 1.0, best, 0.0, best)
    loss = _evaluate_objective(w, g, objective)  # step 1
    _set_sum(p, -1.0, g, 0.0, g)
    damping, curvature, success = INITIAL_DAMPING, 0.0, True
    step, best_step = 0, 0
    for iteration in range(len(curve)):
        if success:
            curve[step, 0] = loss
            if has_holdout:
                curve[step, 1] = compute_mean_loss(w, g[:0], holdout, 1.0, work)
            if not has_holdout or curve[step, 1] < curve[best_step, 1]:
                best_step = step
                _set_sum(best, 1.0, w, 0.0, w)
        has_converged = not _compute_dot(g, g) > MIN_GRADIENT_NORM**2 or damping > MAX_DAMPING
        has_stalled = step - best_step >= early_stopping_rounds
        if has_converged or has_stalled or iteration == len(curve) - 1:
            break

        squared_norm, mu = _compute_dot(p, p), -_compute_dot(p, g)
        if success:  # step 2: the curvature along p
            sigma = SIGMA / np.sqrt(squared_norm)
            _set_sum(trial_w, 1.0, w, sigma, p)
            _evaluate_objective(trial_w, trial_g, objective)
            _set_sum(trial_g, 1.0, trial_g, -1.0, g)
            curvature = _compute_dot(p, trial_g) / sigma
        delta = curvature + damping * squared_norm  # step 3
        if delta <= 0:  # step 4: make the Hessian positive definite
            delta, damping = -curvature, -2 * curvature / squared_norm
        _set_sum(trial_w, 1.0, w, mu / delta, p)  # step 5
        trial_loss = _evaluate_objective(trial_w, trial_g, objective)
        gain_ratio = 2 * delta * len(w) * (loss - trial_loss) / mu**2  # step 6

        success = gain_ratio >= 0
        if success:  # step 7
            step += 1
            beta = (_compute_dot(trial_g, trial_g) - _compute_dot(trial_g, g)) / mu
            _set_sum(p, -1.0, trial_g, beta if step % restart_interval else 0.0, p)
            w, trial_w, g, trial_g, loss = trial_w, w, trial_g, g, trial_loss
        if gain_ratio >= 0.75:
            damping /= 4
        elif gain_ratio < 0.25:  # step 8
            damping += delta * (1 - gain_ratio) / squared_norm
        elif np.isnan(gain_ratio):
            damping += delta / squared_norm
    return step
