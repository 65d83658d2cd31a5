"""The registry of method names. Rule files import this module, so it imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Method:
    """A method, identified by `name` in settings and result files and by `label` in reports.

    `trainer` produces the members; "peer" is another library's estimator. `search` selects the best
    subset of members, or evolves NCL's λ. With `holdout`, the members train without the selection
    rows. A user's plugin has a `source`.
    """

    name: str
    label: str
    trainer: Literal["network", "bag", "boost", "ncl", "peer"] = "peer"
    search: str | None = None
    holdout: bool = False
    source: str | None = None  # module:name

    @property
    def is_control(self) -> bool:
        """Whether it is a control that we add to the second paper's experiment."""
        return self.name in CLASSIFIERS and self.name not in PAPER_CLASSIFIERS

    def to_holdout_variant(self) -> Method:
        """Return the variant that selects on rows held out from the pool's training."""
        name, label = f"{self.name}_holdout", f"{self.label} (held-out pool)"
        return replace(self, name=name, label=label, holdout=True)


def _index_by_name(*methods: Method) -> dict[str, Method]:
    return {method.name: method for method in methods}


BAGGING = Method("bagging", "Bagging", "bag")
ADABOOST = Method("adaboost", "AdaBoost", "boost")
GASEN = Method("gasen", "GASEN", "bag", search="genetic")
CSEN = Method("csen", "CSEN", "bag", search="cuckoo")
_GRADIENT_BOOSTING = Method("gradient_boosting", "Gradient boosting")
_CONTROLS = (
    Method("greedy", "Greedy", "bag", search="greedy"),
    Method("random", "Random search", "bag", search="random"),
    Method("exhaustive", "Exact best", "bag", search="exhaustive"),
)

# The second paper's five methods, and then all that its experiment supports.
PAPER_CLASSIFIERS = _index_by_name(Method("bp", "BP", "network"), BAGGING, ADABOOST, GASEN, CSEN)
CLASSIFIERS = PAPER_CLASSIFIERS | _index_by_name(
    *_CONTROLS,
    Method("forest", "Random forest"),
    *(method.to_holdout_variant() for method in (BAGGING, GASEN, CSEN, *_CONTROLS)),
)
# The methods of a study, as the estimators implement them.
STUDY_METHODS = _index_by_name(
    Method("network", "One network", "network"),
    BAGGING,
    ADABOOST,
    Method("ncl", "NCL", "ncl"),
    Method("ncl_evolved", "NCL with evolved λ", "ncl", search="ifep"),
    replace(GASEN, holdout=True),
    replace(CSEN, holdout=True),
)
# The methods of the network traffic experiment. The two estimators use their defaults.
TRAFFIC_METHODS = CLASSIFIERS | _index_by_name(
    Method("ncl_classifier", "NCLClassifier", "ncl"),
    Method("selective_classifier", "SelectiveEnsembleClassifier", "bag", "cuckoo", True),
    _GRADIENT_BOOSTING,
)
_BASELINES = _index_by_name(Method("linear", "Linear model"), _GRADIENT_BOOSTING)
ALL_METHODS = _BASELINES | STUDY_METHODS | TRAFFIC_METHODS


def get_method(name: str, plugins: Mapping[str, str] = {}) -> Method:
    """Return a registered method, or else a plugin. `plugins` is the setting `methods`."""
    return ALL_METHODS.get(name) or Method(name, name, source=plugins.get(name))


def get_method_label(name: str) -> str:
    return get_method(name).label
