"""A pool of 20 networks against scikit-learn, by test error, and against JAX, by training loss."""

from functools import partial

import numpy as np

from benchmarks.classification import HIDDEN, Split, make_trainer
from benchmarks.harness import Case, Work

MEMBER_COUNT, ITERATION_COUNT = 20, 30


def prepare_bagging(name: str) -> Work:
    from neural_ensembles.ensembles.ensemble import Ensemble
    from neural_ensembles.ensembles.training import train_bagging

    split, trainer = Split.from_dataset(name), make_trainer()

    def fit_and_score() -> float:
        rng = np.random.default_rng(0)
        networks = train_bagging(trainer, split.to_sample(), MEMBER_COUNT, rng).networks
        scores = Ensemble.from_equal_vote(networks).predict(split.test_X)
        return split.compute_test_error(scores.argmax(axis=1))

    return fit_and_score


def prepare_scikit_learn(name: str) -> Work:
    """Use the fewest L-BFGS iterations that come within 10%, or one row, of the pool's error."""
    from sklearn.ensemble import BaggingClassifier
    from sklearn.neural_network import MLPClassifier

    split, pool_error = Split.from_dataset(name), prepare_bagging(name)()
    max_error = pool_error + max(0.1 * pool_error, 1.01 / len(split.test_X))

    def fit_and_score(max_iter: int) -> float:
        network = MLPClassifier((HIDDEN,), activation="tanh", solver="lbfgs", max_iter=max_iter)
        pool = BaggingClassifier(network, MEMBER_COUNT, random_state=0).fit(split.X, split.labels)
        return split.compute_test_error(pool.predict(split.test_X))

    budgets = [round(5 * 1.3**step) for step in range(15)]
    max_iter = next((n for n in budgets if fit_and_score(n) <= max_error), budgets[-1])
    return partial(fit_and_score, max_iter)


def draw_bootstrap_counts(row_count: int) -> np.ndarray:
    probabilities = np.full(row_count, 1 / row_count)
    return np.random.default_rng(0).multinomial(row_count, probabilities, MEMBER_COUNT)


def prepare_scg(name: str) -> Work:
    sample, trainer = Split.from_dataset(name).to_sample(), make_trainer(ITERATION_COUNT)
    counts = draw_bootstrap_counts(len(sample))

    def fit_and_score() -> float:
        result = trainer.train(sample, counts, 0 * counts, np.random.default_rng(0))
        return float(np.mean([curve[-1, 0] for curve in result.curves]))

    return fit_and_score


def prepare_jax_scg(name: str) -> Work:
    """Jit scaled conjugate gradient and map it over the members, with rows on the last axis."""
    import jax
    import jax.numpy as jnp

    split = Split.from_dataset(name)
    X = np.c_[split.X, np.ones(len(split.X), np.float32)].T.copy()
    Y = np.eye(split.labels.max() + 1, dtype=np.float32)[:, split.labels].copy()
    bootstrap_weights = (draw_bootstrap_counts(X.shape[1]) / X.shape[1]).astype(np.float32)
    hidden_size = len(X) * HIDDEN

    @jax.value_and_grad
    def compute_loss(w: jax.Array, row_weights: jax.Array) -> jax.Array:
        hidden, output = w[:hidden_size].reshape(HIDDEN, -1), w[hidden_size:].reshape(len(Y), -1)
        logits = output[:, 1:] @ jnp.tanh(hidden @ X) + output[:, :1]
        return -(jax.nn.log_softmax(logits, axis=0) * Y).sum(axis=0) @ row_weights

    def run_scg(w: jax.Array, row_weights: jax.Array) -> jax.Array:
        def run_iteration(_: int, state: tuple) -> tuple:
            w, loss, g, p, damping = state
            squared_norm, mu = p @ p, -p @ g
            sigma = 2.0**-8 / jnp.sqrt(squared_norm)
            curvature = p @ (compute_loss(w + sigma * p, row_weights)[1] - g) / sigma
            is_positive = curvature + damping * squared_norm > 0
            damping = jnp.where(is_positive, damping, -2 * curvature / squared_norm)
            delta = curvature + damping * squared_norm
            trial_w = w + mu / delta * p
            trial_loss, trial_g = compute_loss(trial_w, row_weights)
            gain_ratio = 2 * delta * (loss - trial_loss) / mu**2
            trial = trial_w, trial_loss, trial_g, trial_g @ (trial_g - g) / mu * p - trial_g
            accepted = jax.tree.map(partial(jnp.where, gain_ratio >= 0), trial, state[:4])
            increased = damping + (gain_ratio < 0.25) * delta * (1 - gain_ratio) / squared_norm
            return *accepted, jnp.where(gain_ratio >= 0.75, damping / 4, increased)

        loss, g = compute_loss(w, row_weights)
        state = w, loss, g, -g, jnp.float32(5e-7)
        return jax.lax.fori_loop(0, ITERATION_COUNT, run_iteration, state)[1]

    train_pool = jax.jit(jax.vmap(run_scg))
    shape = MEMBER_COUNT, hidden_size + len(Y) * (HIDDEN + 1)
    initial = np.random.default_rng(0).random(shape, np.float32) - 0.5
    return lambda: float(train_pool(initial, bootstrap_weights).mean())


CASES = [
    Case(group, name, implementations, {"name": name})
    for group, implementations in {
        "to the same error": {"pool": prepare_bagging, "scikit-learn": prepare_scikit_learn},
        "per iteration": {"pool": prepare_scg, "JAX": prepare_jax_scg},
    }.items()
    for name in ("iris", "cancer", "thyroid")
]
