"""Online NCL against JAX. The error is the mean training ARV."""

from functools import partial

import numpy as np

from benchmarks.harness import Case, Work, measure_seconds

LAM, RATE, MOMENTUM = 0.5, 0.1, 0.8
BATCH_SIZES = (16, 32, 64, 128, 256, 512)  # trials at a time; JAX uses its fastest


def generate_flows(row_count: int, input_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample a noisy gravity model, scaled to [0, 1]."""
    rng = np.random.default_rng(0)
    X = rng.random((row_count, input_count), np.float32)
    y = X[:, 0] + X[:, 1] - np.sqrt(X[:, 2:]).mean(axis=1) + rng.normal(0, 0.2, row_count)
    return X, ((y - y.min()) / np.ptp(y)).astype(np.float32)


def prepare_sweep(row_count: int, input_count: int, **settings: int) -> Work:
    from neural_ensembles import sweep

    X, y = generate_flows(row_count, input_count)
    return lambda: sweep(X, y, lams=[LAM], **settings).train_arv.mean()


def prepare_jax(
    row_count: int, input_count: int, members: int, hidden: int, trials: int, epochs: int
) -> Work:
    """Use one jitted scan with explicit gradients, and trials along the last axis."""
    import jax
    import jax.numpy as jnp

    X, y = generate_flows(row_count, input_count)
    X = np.c_[X, np.ones(row_count, np.float32)]

    def run_forward(weights: tuple, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        first, second, bias = weights
        units = jax.nn.sigmoid(sum(x[i] * first[i] for i in range(input_count + 1)))
        return units, jax.nn.sigmoid(sum(units[h] * second[h] for h in range(hidden)) + bias)

    def run_step(state: tuple, row: tuple) -> tuple[tuple, None]:
        (weights, velocities), (x, target) = state, row
        units, f = run_forward(weights, x)
        mean = sum(f[m] for m in range(members)) / members
        delta = -RATE * (f - target - LAM * (f - mean)) * f * (1 - f)
        unit_delta = delta * weights[1] * units * (1 - units)
        changes = x[:, None, None, None] * unit_delta, delta * units, delta
        velocities = jax.tree.map(lambda old, change: MOMENTUM * old + change, velocities, changes)
        return (jax.tree.map(jnp.add, weights, velocities), velocities), None

    def run_epoch(_: int, state: tuple) -> tuple:
        return jax.lax.scan(run_step, state, (X, y))[0]

    @jax.jit
    def train_batch(weights: tuple, epoch_count: int) -> jax.Array:
        state = weights, jax.tree.map(jnp.zeros_like, weights)
        weights, _ = jax.lax.fori_loop(0, epoch_count, run_epoch, state)
        outputs = jax.lax.map(lambda x: run_forward(weights, x)[1].mean(axis=0), X)
        return ((outputs - y[:, None]) ** 2).mean() / y.var()

    def train_trials(batch_size: int, trial_count: int, epoch_count: int) -> float:
        rng = np.random.default_rng(0)
        shapes = (input_count + 1, hidden, members), (hidden, members), (members,)
        batches = (
            tuple(rng.random((*shape, batch_size), np.float32) - 0.5 for shape in shapes)
            for _ in range(trial_count // batch_size)
        )
        return float(np.mean([train_batch(weights, epoch_count) for weights in batches]))

    def measure_trial_seconds(batch_size: int) -> float:
        short_run = partial(train_trials, batch_size, batch_size, max(epochs // 4, 1))
        return min(measure_seconds(short_run) for _ in range(3)) / batch_size

    candidates = [size for size in BATCH_SIZES if trials % size == 0] or [trials]
    batch_size = min(candidates, key=measure_trial_seconds)
    jax.clear_caches()
    return partial(train_trials, batch_size, trials, epochs)


DEFAULTS = {"row_count": 496, "input_count": 3, "members": 4, "hidden": 4, "trials": 512}


def make_case(group: str, name: str, epochs: int = 64, **overrides: int) -> Case:
    settings = DEFAULTS | overrides | {"epochs": epochs}
    return Case(group, name, {"sweep": prepare_sweep, "JAX": prepare_jax}, settings)


CASES = [
    make_case("six architectures", f"{m}x{h}", members=m, hidden=h)
    for m in (3, 4)
    for h in (2, 3, 4)
]
SHAPE_CASES = [
    make_case("other shapes", "1 trial", trials=1, epochs=2048),
    make_case("other shapes", "30 trials", trials=30, epochs=512),
    make_case("other shapes", "20 inputs", input_count=20, trials=128),
    make_case("other shapes", "16x16", members=16, hidden=16, trials=64, epochs=32),
    make_case("other shapes", "45 rows", row_count=45, epochs=512),
    make_case("other shapes", "4,960 rows", row_count=4960, epochs=8),
    make_case("other shapes", "5x7, 6 inputs", members=5, hidden=7, input_count=6, trials=100),
]
