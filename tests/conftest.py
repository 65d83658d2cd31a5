import fcntl
import multiprocessing
import os
import runpy
import shutil
import signal
import sys
import time
from contextlib import contextmanager, suppress
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

ROOT = Path(__file__).parents[1]

# All tests share their compiled kernels, and none connects to a real cluster.
os.environ.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".kernel_cache"))
if "PRIVATE_SLURM" not in os.environ:
    os.environ["SLURM_CONF"] = os.devnull

LAUNCHER = str(ROOT / "tests/launcher.py")
FORK_SERVER = multiprocessing.get_context("forkserver")
# What every Snakemake run imports. The package is absent, since a run may use an edited copy.
FORK_SERVER.set_forkserver_preload(
    ["snakemake.cli", "snakemake.report", "nbformat", "pandas", "polars", "pulp", "smart_open"]
)

SMALL_SETTINGS = {
    "flows": {
        "datasets": ["canada"],
        "members": [3],
        "hidden": [2],
        "trials": 4,
        "evolution": {"generations": 30},
    },
    "selection": {
        "datasets": ["iris"],
        "methods": ["bp", "bagging", "adaboost", "gasen", "csen"],
        "repeats": 2,
        "protocol": {"members": 6, "iterations": 40, "evaluations": 400},
    },
}


def pytest_collection_modifyitems(items):
    """Start the slow, end-to-end files first, so that the workers finish together."""
    items.sort(key=lambda item: item.path.parent.name not in ("workflow", "cluster"))


class Pipeline:
    """Runs Snakemake offline, on one core, in its own working directory."""

    def __init__(self, directory):
        self.directory = directory
        self.results = directory / "results"
        self.root = ROOT
        self.program = None  # a command to run in place of Snakemake on `root`
        self.environment = {"XDG_CACHE_HOME": str(directory / ".cache")}

    def copy_project(self):
        """Switch to a private copy of the project, which the test may edit."""
        self.root = self.directory / "project"
        for name in ("config", "profiles", "resources", "workflow"):
            shutil.copytree(ROOT / name, self.root / name, ignore=shutil.ignore_patterns("__py*"))
        for name in ("Snakefile", "environment.yml"):
            shutil.copy(ROOT / name, self.root)
        return self.root

    def __call__(self, *arguments, expect_success=True, **settings):
        """Run with these arguments and settings, and return stdout and stderr."""
        with self.start_run(*arguments, **settings) as process:
            process.join()
        assert (process.exitcode == 0) == expect_success, self.output
        return self.output

    @contextmanager
    def start_run(self, *arguments, quick=False, **settings):
        """Start a run in a process group of its own, which is killed when the block ends."""
        file = self.directory / "settings.yaml"
        file.write_text(yaml.safe_dump({"offline": True, "results": "results"} | settings))
        files = [self.root / "config/quick.yaml", file] if quick else [file]
        snakemake = [sys.executable, "-m", "snakemake", "--snakefile", self.root / "Snakefile"]
        command = [*(self.program or snakemake), "--configfile", *files, "--cores=1", *arguments]
        launcher_globals = {
            "command": list(map(str, command)),
            "directory": self.directory,
            "environment": os.environ | self.environment,
        }
        (self.directory / ".output").write_text("")
        process = FORK_SERVER.Process(target=runpy.run_path, args=(LAUNCHER, launcher_globals))
        process.start()
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.join()

    @property
    def output(self):
        """The latest run's stdout and stderr so far."""
        return (self.directory / ".output").read_text()

    def wait_until(self, condition, process, interval=0.01):
        deadline = time.monotonic() + 600
        while not (result := condition()):
            assert process.is_alive() and time.monotonic() < deadline, self.output
            time.sleep(interval)
        return result


class Reference:
    """Both papers' trials on a small budget and one core: the expected output of other runs."""

    FLOWS = "results/flows/canada/trials.csv"
    SELECTION = "results/selection/iris/trials.csv"

    def __init__(self, directory):
        self.directory = directory

    @property
    def settings(self):
        return deepcopy(SMALL_SETTINGS)

    def assert_same_files(self, pipeline, *files):
        for file in files:
            assert (pipeline.directory / file).read_bytes() == (
                self.directory / file
            ).read_bytes(), file


@pytest.fixture
def pipeline(tmp_path):
    return Pipeline(tmp_path)


@pytest.fixture(scope="module")
def shared_pipeline(tmp_path_factory):
    """One directory for a whole test module, so that its tests can share a costly run."""
    return Pipeline(tmp_path_factory.mktemp("pipeline"))


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """Computed once, by the first xdist worker that requests it."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "reference"
    directory.mkdir(exist_ok=True)
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not all((directory / file).exists() for file in (Reference.FLOWS, Reference.SELECTION)):
            Pipeline(directory)(Reference.FLOWS, Reference.SELECTION, **SMALL_SETTINGS)
    return Reference(directory)


@pytest.fixture(scope="session")
def open_onnx():
    """Opens an ONNX file in ONNX Runtime, or in onnx's reference evaluator where that is absent.

    Both have the method `run(None, inputs)`.
    """

    def open_session(path):
        if not find_spec("onnxruntime"):
            from onnx.reference import ReferenceEvaluator

            return ReferenceEvaluator(str(path))
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(path, options)

    return open_session


@pytest.fixture(scope="session")
def make_estimator():
    """Return a factory of small, fast estimators."""
    from neural_ensembles.estimators import bagging_boosting, ncl, selective

    classes = {
        "ncl": (ncl.NCLRegressor, ncl.NCLClassifier),
        "selective": (selective.SelectiveEnsembleRegressor, selective.SelectiveEnsembleClassifier),
        "bagged": (bagging_boosting.BaggedRegressor, bagging_boosting.BaggedClassifier),
        "boosted": (bagging_boosting.BoostedRegressor, bagging_boosting.BoostedClassifier),
    }
    overrides = {"ncl": {"members": 2, "folds": 2, "lam": 0.5}, "selective": {"evaluations": 100}}

    def create_estimator(method="ncl", is_classification=False, **parameters):
        defaults = {"hidden": 8, "solver": "scg", "epochs": 40, "bins": 2, "members": 3}
        defaults |= {"random_state": 0} | overrides.get(method, {})
        if parameters.get("solver") == "adam":
            defaults |= {"learning_rate": 0.03, "weight_decay": 0.05}
        return classes[method][is_classification](**defaults | parameters)

    return create_estimator


@pytest.fixture(params=["ncl", "selective", "bagged", "boosted"])
def method(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["regressor", "classifier"])
def is_classification(request):
    return request.param


@pytest.fixture(scope="session")
def predict_outputs():
    """Return a function that gives a classifier's probabilities, or a regressor's predictions."""
    return lambda model, X: getattr(model, "predict_proba", model.predict)(X)


@pytest.fixture
def linear_data():
    """Return X, and a noiseless linear target."""
    X = np.random.default_rng(0).normal(size=(200, 3))
    return X, X[:, 0] + X[:, 1] / 2


@pytest.fixture
def house_data():
    """Return a table of mixed types, and a price to which each column but `id` adds equally."""
    rng, row_count = np.random.default_rng(1), 400
    area, days = rng.uniform(50, 150, row_count), rng.integers(300, size=row_count)
    table = pd.DataFrame(
        {
            "id": [f"house {number}" for number in range(row_count)],
            "area": np.where(rng.random(row_count) < 0.03, np.nan, area),
            "town": rng.choice(["Bath", "Zürich", None], row_count),
            "roof": pd.Categorical(rng.choice(["flat", "tiled"], row_count)),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "garden": pd.array(rng.choice([True, False, None], row_count), "boolean"),
        }
    )
    indicators = [table.town == "Bath", table.roof == "tiled", table.garden.fillna(False)]
    return table, 1e5 * (area / 60 + days / 180 + np.sum(np.array(indicators, float), axis=0))


@pytest.fixture(scope="session")
def store_sales():
    """Return weekly sales until mid-2023: a store's size × growth × season × 4% noise."""
    dates = pd.date_range("2020", "2023-06-30", freq="W")
    stores = [f"store {number}" for number in range(8)]
    table = pd.MultiIndex.from_product([dates, stores], names=["date", "store"]).to_frame(False)
    years = (table.date - dates[0]).dt.days / 365.25
    means = 50 * (table.index % 8 + 1) * (1 + 0.15 * years) * (1 + 0.3 * np.cos(2 * np.pi * years))
    return table.assign(y=means * np.random.default_rng(0).normal(1, 0.04, len(table)))
