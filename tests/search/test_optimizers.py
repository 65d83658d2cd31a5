"""The optimizers, against published results and niapy, and the contract that they share."""

from functools import partial

import numpy as np
import pytest
from niapy.algorithms.basic import CuckooSearch
from niapy.problems import Ackley, Sphere
from niapy.task import Task
from scipy.stats import ks_2samp

from neural_ensembles import cuckoo_search, ifep
from neural_ensembles.search.evolutionary import genetic_search

OPTIMIZERS = [
    partial(ifep, population=10, generations=100),
    partial(cuckoo_search, evaluations=2010),
    partial(genetic_search, evaluations=2010),
]


def compute_sphere(x):
    return (x**2).sum(axis=1)


def compute_ackley(x):
    cosine_term = np.exp(np.cos(2 * np.pi * x).mean(axis=1))
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt((x**2).mean(axis=1))) - cosine_term


@pytest.mark.parametrize(
    ("objective", "bound", "mutation", "published"),
    [
        (compute_sphere, 100, "cauchy", 5.7e-4),
        (compute_ackley, 32, "cauchy", 1.8e-2),
        (compute_sphere, 100, "gaussian", 2.2e-4),
        (compute_ackley, 32, "gaussian", 9.2),
    ],
)
def test_fep_and_cep_match_results_of_yao_liu_and_lin(objective, bound, mutation, published):
    bounds = [(-bound, bound)] * 30
    runs = [ifep(objective, bounds, population=100, mutation=mutation, seed=s) for s in range(3)]
    assert published / 3 < np.mean([run.fun for run in runs]) < published * 3


def test_ifep_beats_fep_on_the_same_budget():
    result = ifep(compute_ackley, [(-32, 32)] * 30, population=50)
    assert result.evaluations == 50 + 1500 * 100
    assert result.fun < 1.8e-2 / 2


@pytest.mark.parametrize(
    ("objective", "niapy_problem", "bound"),
    [(compute_sphere, Sphere, 5), (compute_ackley, Ackley, 32)],
)
def test_cuckoo_search_scores_are_distributed_as_niapy_scores(objective, niapy_problem, bound):
    def run_niapy(seed):
        task = Task(niapy_problem(5, -bound, bound), max_evals=2000)
        return CuckooSearch(population_size=25, pa=0.25, seed=seed).run(task)[1]

    search = partial(cuckoo_search, objective, [(-bound, bound)] * 5, evaluations=2000)
    seeds = range(30)
    expected = [run_niapy(seed) for seed in seeds]
    assert ks_2samp([search(seed=seed).fun for seed in seeds], expected).pvalue > 0.01
    assert ks_2samp([search(seed=seed, pa=0.9).fun for seed in seeds], expected).pvalue < 0.01


@pytest.mark.parametrize("optimize", OPTIMIZERS)
def test_result_is_the_best_evaluated_point(optimize):
    calls = []

    def record_and_score(points):
        calls.append(points.copy())
        return np.where(points[:, 0] > 2.5, np.nan, compute_sphere(points))

    result = optimize(record_and_score, [(1, 3), (-2, 2)], seed=3)
    points = np.concatenate(calls)
    scores = compute_sphere(points)
    assert result.evaluations == len(points) <= 2010
    assert ((points >= [1, -2]) & (points <= [3, 2])).all()
    assert result.evaluations_to_best == scores.argmin() + 1
    threshold = result.history[0]
    assert result.count_evaluations_to(threshold) == (scores <= threshold).argmax() + 1
    assert result.fun == scores.min() == result.history[-1] == pytest.approx(1, abs=0.01)
    assert (compute_sphere(result.path) == result.history).all()
    assert (optimize(record_and_score, [(1, 3), (-2, 2)], seed=3).x == result.x).all()


@pytest.mark.parametrize("optimize", OPTIMIZERS)
@pytest.mark.parametrize(
    ("objective", "bounds", "message"),
    [
        (np.sum, [(0, 1)], "one score for each row"),
        (compute_sphere, [0, 1], "pair for each dimension"),
        (compute_sphere, [(1, 0)], "at most its upper bound"),
        (compute_sphere, [(0, np.inf)], "finite bounds"),
        (lambda x: compute_sphere(x) * np.nan, [(0, 1)], "no finite score"),
    ],
)
def test_rejects_invalid_objective_or_bounds(optimize, objective, bounds, message):
    with pytest.raises(ValueError, match=message):
        optimize(objective, bounds)


@pytest.mark.parametrize(
    ("optimize", "name", "value"),
    [
        (ifep, "mutation", "levy"),
        (ifep, "selection", "rank"),
        (ifep, "generations", -1),
        (ifep, "population", 0),
        (ifep, "start", [[0.0, 1.0]]),
        (cuckoo_search, "nests", 1),
        (cuckoo_search, "pa", 1.5),
        (cuckoo_search, "beta", 2),
        (genetic_search, "evaluations", 10),
    ],
)
def test_error_names_invalid_parameter_and_value(optimize, name, value):
    with pytest.raises(ValueError, match=f"^{name} must be") as error:
        optimize(compute_sphere, [(0, 1)], **{name: value})
    assert repr(value) in str(error.value)


@pytest.mark.parametrize("optimize", OPTIMIZERS)
def test_objective_may_modify_its_argument(optimize):
    def score_in_place(points):
        points -= 1
        return compute_sphere(points)

    actual = optimize(score_in_place, [(-5, 5)] * 2)
    expected = optimize(lambda points: compute_sphere(points - 1), [(-5, 5)] * 2)
    np.testing.assert_array_equal(actual.path, expected.path)
