"""What a study optimises, how predictions are scored against it, and the saved model's card."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from scipy.special import kl_div

from neural_ensembles.studies.tabular.dataset import Study, TableMetadata, Targets
from neural_ensembles.tables.values import to_label, to_match_key
from neural_ensembles.utils.serialization import Codec, define_record
from neural_ensembles.utils.text import suggest_name

if TYPE_CHECKING:  # scikit-learn is slow to import
    from sklearn.base import BaseEstimator

ClassLabel = str | int | bool

SQUARED_ERROR = "squared_error"
TWEEDIE_POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}
# A prediction of 0 has infinite deviance, so it is scored as this fraction of the mean rate.
ZERO_PREDICTION_RATIO = 1e-3
MIN_SKEWNESS = 0.5  # of a target for which the gamma or Tweedie loss is tried
MAX_SMALLEST_COUNT = 20  # integers that all exceed this are treated as amounts, not as counts
# Permuting an influential column changes predictions by this fraction of their variation.
MIN_SENSITIVITY = 0.1
# The metrics that depend on the threshold.
DECISION_METRICS = {"acted_on", "recall", "precision", "decision_error_rate", "cost"}
# YAML reads an unquoted yes as true.
BOOLEAN_SYNONYMS = {"true": ("yes", "on"), "false": ("no", "off")}


@dataclass(frozen=True)
class Decision:
    """The rule for predicting the `positive` class.

    Without costs or a fraction of rows to `act_on`, the prediction is the most probable class.
    """

    positive: ClassLabel
    miss_cost: float | None = None
    false_alarm_cost: float | None = None
    act_on: float | None = None

    @property
    def break_even(self) -> float | None:
        """The probability at which both predictions have the same expected cost."""
        if self.miss_cost is None or self.false_alarm_cost is None:
            return None
        return self.false_alarm_cost / (self.false_alarm_cost + self.miss_cost)

    @property
    def has_threshold(self) -> bool:
        return self.act_on is not None or self.break_even is not None

    def replace_costs(self, miss_cost: float | None, false_alarm_cost: float | None) -> Self:
        """Return this rule with the given costs. If only one is given, the other is 1."""
        if not (miss_cost or false_alarm_cost):
            return self
        return replace(self, miss_cost=miss_cost or 1.0, false_alarm_cost=false_alarm_cost or 1.0)

    def apply_threshold(self, model: BaseEstimator, threshold: float | None) -> None:
        if threshold is not None:
            model.set_params(pos_label=self.positive, **{model.threshold_parameter: threshold})

    def choose_threshold(self, probabilities: np.ndarray) -> float | None:
        """Return the lowest threshold that breaks even and flags at most `act_on` of the rows."""
        if self.act_on is None:
            return self.break_even
        values, counts = np.unique(probabilities, return_counts=True)
        flagged_fractions = counts[::-1].cumsum()[::-1] / len(probabilities)
        allowed = values[flagged_fractions <= self.act_on]
        threshold = allowed[0] if len(allowed) else values[-1]
        return max(float(threshold), self.break_even or 0)


@dataclass(frozen=True)
class Objective:
    """In regression, the `losses` to try. In classification, the `classes` and any `decision`."""

    losses: list[str] = field(default_factory=list)
    quantile: float | None = None
    classes: list[ClassLabel] = field(default_factory=list)
    decision: Decision | None = None

    @property
    def positive_index(self) -> int:
        assert self.decision
        return self.classes.index(self.decision.positive)

    @property
    def power(self) -> float | None:
        """The Tweedie power of the deviance, if the target is a count or an amount."""
        return next((TWEEDIE_POWERS[loss] for loss in self.losses if loss in TWEEDIE_POWERS), None)

    @property
    def metrics(self) -> tuple[str, ...]:
        """The metric that ranks methods, and then the others."""
        if self.classes:
            return "brier", "error_rate"
        if self.losses == ["quantile"]:
            return "pinball", "mae"
        if self.losses == ["absolute_error"]:
            return "mae", "rmse"
        return ("deviance", "rmse", "mae") if self.power else ("rmse", "mae")

    @property
    def predicts_mean(self) -> bool:
        """Whether an unbiased model's predictions, or probabilities, sum to the actual total."""
        return bool(self.decision) or self.metrics[0] in ("rmse", "deviance")


@dataclass(frozen=True, eq=False)
class PreparedStudy:
    """The input of the training jobs. `roles` is the result of `plan_splits`."""

    study: Study
    metadata: TableMetadata
    roles: pd.DataFrame
    objective: Objective


def resolve_objective(
    study: Study,
    training: np.ndarray,
    *,
    loss: str | None = None,
    quantile: float | None = None,
    positive: str | None = None,
    miss_cost: float | None = None,
    false_alarm_cost: float | None = None,
    act_on: float | None = None,
) -> Objective:
    """Validate the settings, and infer the missing ones from the rows at the indices `training`."""
    thresholding = {"miss_cost": miss_cost, "false_alarm_cost": false_alarm_cost, "act_on": act_on}
    if not study.is_classification:
        _check_unset({"positive": positive, **thresholding}, "classification", "regression")
        return Objective(_resolve_losses(study, training, loss, quantile), quantile)
    _check_unset({"loss": loss, "quantile": quantile}, "regression", "classification")

    classes = np.sort(pd.unique(study.y)).tolist()
    if study.special.monotonic_cst and len(classes) > 2:
        raise ValueError(f"monotonic_cst requires two classes, but there are {len(classes)}.")
    if positive is not None:
        label = _find_positive_class(positive, classes)
    elif len(classes) == 2:
        label = min(reversed(classes), key=lambda name: np.sum(study.y[training] == name))
    elif any(value is not None for value in thresholding.values()):
        raise ValueError(f"A threshold requires `positive`: set it to one of {classes}.")
    else:
        return Objective(classes=classes)
    if label not in study.y[training]:
        raise ValueError(f"The class {str(label)!r} occurs only in the test rows. Add more rows.")
    decision = Decision(label, act_on=act_on).replace_costs(miss_cost, false_alarm_cost)
    return Objective(classes=classes, decision=decision)


def match_class(text: str, classes: Sequence[ClassLabel]) -> ClassLabel | None:
    """Return the class written as `text`, or else one that differs only in case or notation."""
    by_label = {to_label(label): label for label in classes}
    if text in by_label:
        return by_label[text]
    return {to_match_key(name): label for name, label in by_label.items()}.get(to_match_key(text))


def _find_positive_class(positive: str, classes: list[ClassLabel]) -> ClassLabel:
    text = to_label(positive)
    for spelling in (text, *BOOLEAN_SYNONYMS.get(text.casefold(), ())):
        if (label := match_class(spelling, classes)) is not None:
            return label
    suggestion = suggest_name(positive, [to_label(label) for label in classes])
    raise ValueError(f"positive={positive!r} is not a class of the target. {suggestion}")


def _check_unset(settings: Mapping[str, object], required_task: str, task: str) -> None:
    for name, value in settings.items():
        if value is not None:
            raise ValueError(f"{name}={value} requires task={required_task}, but task is {task}.")


def _resolve_losses(
    study: Study, training: np.ndarray, loss: str | None, quantile: float | None
) -> list[str]:
    if quantile is not None and loss not in (None, "quantile"):
        raise ValueError(f"quantile={quantile} has no effect with loss={loss}. Remove one of them.")
    if quantile is not None:
        return ["quantile"]
    if loss == "quantile":
        raise ValueError("loss=quantile requires `quantile`, such as quantile=0.9.")
    # A loss must accept every row, since the saved model trains on the test rows too.
    minimum = study.y.min()
    if loss is None:
        return [SQUARED_ERROR] if minimum < 0 else _infer_losses(study[training], minimum > 0)
    if (loss == "gamma" and minimum <= 0) or (loss in ("poisson", "tweedie") and minimum < 0):
        row = study.keys["row"].iloc[study.y.argmin()]
        domain = "positive" if loss == "gamma" else "non-negative"
        raise ValueError(
            f"loss={loss} requires {domain} targets, but data row {row} has {minimum:g}."
        )
    return [loss]


def _infer_losses(training: Study, is_positive: bool) -> list[str]:
    """Return squared error, and a second loss if the non-negative target is a count or skewed."""
    target = training.keys["target"]
    if (target % 1 == 0).all() and target.min() <= MAX_SMALLEST_COUNT:
        return [SQUARED_ERROR, "poisson"]
    if target.skew() < MIN_SKEWNESS:
        return [SQUARED_ERROR]
    return [SQUARED_ERROR, "gamma" if is_positive else "tweedie"]


def predict_outputs(
    model: BaseEstimator, features: pd.DataFrame | np.ndarray, objective: Objective
) -> np.ndarray:
    """Return `[row]` predictions, or `[row, class]` probabilities of all `objective.classes`."""
    if not objective.classes:
        return np.asarray(model.predict(features), float)
    probabilities = np.zeros((len(features), len(objective.classes)))
    class_indices = [objective.classes.index(label) for label in model.classes_]
    probabilities[:, class_indices] = model.predict_proba(features)
    return probabilities


def compute_row_losses(
    outputs: np.ndarray, targets: Targets, objective: Objective
) -> dict[str, np.ndarray]:
    """Return `[row]` losses, whose mean is the weighted one, for each of `objective.metrics`."""
    actual = targets.values
    if objective.classes:
        # Unlike log loss, the Brier score is finite for a class that the model never saw.
        one_hot = actual[:, None] == np.array(objective.classes, object)
        brier = np.square(outputs - one_hot).sum(axis=1)
        if len(objective.classes) == 2:  # by convention, only one class is counted
            brier /= 2
        is_correct = one_hot[np.arange(len(actual)), outputs.argmax(axis=1)]
        return {"brier": targets.apply_weights(brier), "error_rate": 1.0 - is_correct}
    residuals = actual - outputs
    losses = {"rmse": residuals**2, "mae": np.abs(residuals)}
    if (quantile := objective.quantile) is not None:
        losses["pinball"] = np.maximum(quantile * residuals, (quantile - 1) * residuals)
    if objective.power:
        losses["deviance"] = _compute_deviances(outputs, targets, objective.power)
    return {metric: targets.apply_weights(losses[metric]) for metric in objective.metrics}


def _compute_deviances(predicted: np.ndarray, targets: Targets, power: float) -> np.ndarray:
    """Return the Tweedie deviance of each row's rate, times its exposure."""
    y, exposures = targets.values / targets.exposures, targets.exposures
    mean_rate = targets.values.sum() / exposures.sum() or 1.0
    rates = predicted / exposures
    mu = np.where(rates > 0, rates, ZERO_PREDICTION_RATIO * mean_rate)
    if power == 1:
        return 2 * exposures * kl_div(y, mu)
    if power == 2:
        return 2 * exposures * (y / mu - np.log(y / mu) - 1)
    a, b = 1 - power, 2 - power
    return 2 * exposures * (y**b / (a * b) - y * mu**a / a + mu**b / b)


def to_score(metric: str, mean_loss: float) -> float:
    return mean_loss**0.5 if metric == "rmse" else mean_loss


def score_model(
    model: BaseEstimator,
    features: pd.DataFrame | np.ndarray,
    targets: Targets,
    objective: Objective,
) -> dict[str, float]:
    """Return the score for each of `objective.metrics`."""
    losses = compute_row_losses(predict_outputs(model, features, objective), targets, objective)
    return {metric: to_score(metric, float(values.mean())) for metric, values in losses.items()}


@dataclass(frozen=True)
class ModelCard:
    """What a study saves with its model, for the runs that later predict with it.

    `test_scores` has each metric's estimate, low and high. `prediction_sensitivity` has each
    column's sensitivity, as `compute_permutation_importance` defines it. A model of format 1 has
    only the target, method and coverage.
    """

    target: str
    method: str
    objective: Objective
    coverage: float | None = None
    test_scores: dict[str, list[float]] = field(default_factory=dict)
    prediction_sensitivity: dict[str, float] = field(default_factory=dict)
    weight: str | None = None  # the column that weighted `test_scores`

    @classmethod
    def from_model(cls, model: BaseEstimator) -> Self | None:
        """Return None for a model that no study fitted."""
        return _CODEC.from_stored(getattr(model, "study_", None))

    def attach_to(self, model: BaseEstimator) -> None:
        """Attach the card as stored records, since `save` imports no class of the workflow."""
        model.study_ = _CODEC.to_stored(self)

    def is_influential(self, column: str) -> bool:
        """A column whose sensitivity was not measured counts as influential."""
        return self.prediction_sensitivity.get(column, 1.0) >= MIN_SENSITIVITY


def update_costs(
    model: BaseEstimator, miss_cost: float | None = None, false_alarm_cost: float | None = None
) -> None:
    """Replace a saved model's decision rule by the break-even threshold of any new costs."""
    if not (miss_cost or false_alarm_cost):
        return
    card = ModelCard.from_model(model)
    if not (card and card.objective.decision):
        raise ValueError(
            "miss_cost and false_alarm_cost require a model that a study saved with a positive "
            "class. For another classifier, set its parameter `threshold` in Python."
        )
    decision = Decision(card.objective.decision.positive).replace_costs(miss_cost, false_alarm_cost)
    decision.apply_threshold(model, decision.break_even)
    objective = replace(card.objective, decision=decision)
    scores = {name: card.test_scores[name] for name in card.test_scores.keys() - DECISION_METRICS}
    replace(card, objective=objective, test_scores=scores).attach_to(model)


# Stored names are part of the file format. A new field needs a default.
_CODEC = Codec(
    [
        define_record(
            "model_card",
            ModelCard,
            "target",
            "method",
            "coverage",
            "objective",
            "test_scores",
            "prediction_sensitivity",
            "weight",
        ),
        define_record("objective", Objective, "losses", "quantile", "classes", "decision"),
        define_record("decision", Decision, "positive", "miss_cost", "false_alarm_cost", "act_on"),
    ]
)
