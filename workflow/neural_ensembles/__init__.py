"""Neural-network ensembles for tables.

Names load on first use, so that reading a Snakefile does not wait for Numba or pandas.
"""

from importlib import import_module
from typing import Any

MODULES_BY_NAME = {
    "FlowRegressor": "flows.regressor",
    "LeftOutWarning": "preprocessing.type_inference",
    "NCLClassifier": "estimators.ncl",
    "NCLRegressor": "estimators.ncl",
    "SelectiveEnsembleClassifier": "estimators.selective",
    "SelectiveEnsembleRegressor": "estimators.selective",
    "UnlikeTrainingWarning": "preprocessing.drift",
    "WildTargetWarning": "preprocessing.drift",
    "cuckoo_search": "search.cuckoo",
    "evolve_lam": "ensembles.online_ncl",
    "explain": "explanation",
    "export_onnx": "export.onnx_file",
    "ifep": "search.evolutionary",
    "linear_schedule": "ensembles.online_ncl",
    "load": "storage.archive",
    "read_table": "tables.reader",
    "save": "storage.archive",
    "steered_schedule": "ensembles.online_ncl",
    "sweep": "ensembles.online_ncl",
}
__all__ = list(MODULES_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{MODULES_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
