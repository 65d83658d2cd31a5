"""Fit the target and text encodings, and assemble the networks' inputs.

The layout is `[numbers | encodings | indicators and date cycles | offsets | embedding indices]`.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from neural_ensembles.encoding import target_encoding
from neural_ensembles.encoding.cross_fitting import CrossFitPlan
from neural_ensembles.encoding.linear import LinearBaseline, LinearPath, soft_clip
from neural_ensembles.encoding.target_encoding import TargetEncoding
from neural_ensembles.preprocessing.columns import CategoryColumn
from neural_ensembles.preprocessing.preprocessor import ColumnValues, Preprocessor
from neural_ensembles.utils.linear_algebra import solve_conjugate_gradient

MAX_EMBEDDED_LEVELS = 128  # rarer levels share one embedding, and differ by their target encoding
MIN_EMBEDDING_ROWS = 10  # for a level of a high-cardinality column to have a separate embedding
ENCODED_STD = 0.7  # about that of a number scaled by its interquartile range

MAX_TERMS = 50_000
TEXT_PENALTY = 2.0
MAX_TEXT_ITERATIONS = 20
# Chinese and Japanese have no spaces, so each of their characters is a token.
_TOKEN = r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+"
_make_vectorizer = partial(CountVectorizer, token_pattern=_TOKEN, ngram_range=(1, 2), binary=True)


@dataclass(frozen=True, eq=False)
class TextEncoding:
    """Ridge regression on unigrams and bigrams. Gives a score per output, and a log term count."""

    column: str
    terms: np.ndarray
    coefficients: np.ndarray  # (terms, outputs)

    @classmethod
    def cross_fit(
        cls, column: str, values: ColumnValues, plan: CrossFitPlan, min_rows: int
    ) -> tuple[Self, np.ndarray] | None:
        """Return the encoding, and the training rows' out-of-fold features.

        A term must occur in `min_rows` rows, and in at least 2. The result is None if none does.
        """
        vectorizer = _make_vectorizer(min_df=max(min_rows, 2), max_features=MAX_TERMS)
        try:
            X, log_counts = _normalize_rows(vectorizer.fit_transform(values[column]))
        except ValueError:
            return None
        root_weights = np.sqrt(plan.weights)[:, None]
        design, Y = sparse.csr_array(X.multiply(root_weights)), plan.Y * root_weights
        scores = np.zeros(Y.shape)
        for training, holdout in plan.iter_masks():
            scores[holdout] = X[holdout] @ _solve_ridge(design[training], Y[training])
        encoding = cls(column, vectorizer.get_feature_names_out(), _solve_ridge(design, Y))
        return encoding, np.column_stack([scores, log_counts])

    def __call__(self, values: ColumnValues) -> np.ndarray:
        X, log_counts = _normalize_rows(self._vectorizer.transform(values[self.column]))
        return np.column_stack([X @ self.coefficients, log_counts])

    @cached_property
    def _vectorizer(self) -> CountVectorizer:
        return _make_vectorizer(vocabulary=self.terms.tolist())


def _solve_ridge(design: sparse.csr_array, Y: np.ndarray) -> np.ndarray:
    transposed = design.T

    def apply_matrix(vector: np.ndarray) -> np.ndarray:
        return transposed @ (design @ vector) + TEXT_PENALTY * vector

    solve = partial(solve_conjugate_gradient, apply_matrix)
    return np.transpose([solve(transposed @ y, MAX_TEXT_ITERATIONS, 1e-6) for y in Y.T])


def _normalize_rows(indicators: sparse.csr_matrix) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the rows with unit L2 norm, and the logarithm of 1 plus their term counts."""
    counts = np.diff(indicators.indptr)
    normalized = indicators.multiply(1 / np.sqrt(np.maximum(counts, 1))[:, None])
    return sparse.csr_array(normalized), np.log1p(counts)


Encoding = TargetEncoding | TextEncoding


@dataclass(frozen=True, eq=False)
class Encoder:
    """Maps a preprocessor's `quartiles` transform and column values to the networks' inputs."""

    linear_path: LinearPath
    encodings: tuple[Encoding, ...]
    standardization: np.ndarray  # (4, encoded features): minimum, maximum, center and factor
    embedding_sizes: dict[str, int]  # the row count of each category's embedding table

    @property
    def numeric_count(self) -> int:
        return self.linear_path.input_range.shape[1]

    @property
    def needs_values(self) -> bool:
        return bool(self.encodings or self.embedding_sizes)

    @classmethod
    def cross_fit(
        cls,
        preprocessor: Preprocessor,
        scaled: np.ndarray,
        values: ColumnValues,
        linear_path: LinearPath,
        baseline: LinearBaseline,
        plan: CrossFitPlan,
        min_rows: int,
        excluded: Container[str] = (),
    ) -> tuple[Self, np.ndarray]:
        """Return the encoder, and the training rows' out-of-fold inputs.

        No target encoding uses the columns in `excluded`.
        """
        fits = list(
            _fit_encodings(preprocessor, values, baseline.residuals, plan, min_rows, excluded)
        )
        features = _concatenate_columns(len(scaled), [out_of_fold for _, out_of_fold in fits])
        centers, std = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
        factors = ENCODED_STD / np.where(std > 1e-6, std, np.inf)
        statistics = [features.min(axis=0), features.max(axis=0), centers, factors]
        categories = [c for c in preprocessor.columns if isinstance(c, CategoryColumn)]
        encoder = cls(
            linear_path=linear_path,
            encodings=tuple(encoding for encoding, _ in fits),
            standardization=np.array(statistics, np.float32),
            embedding_sizes={c.name: _get_embedding_size(c) for c in categories if not c.one_hot},
        )
        return encoder, encoder._assemble_inputs(scaled, values, features, baseline.offsets)

    def __call__(self, scaled: np.ndarray, values: ColumnValues) -> np.ndarray:
        features = _concatenate_columns(len(scaled), [encode(values) for encode in self.encodings])
        return self._assemble_inputs(scaled, values, features, self.linear_path(scaled))

    def iter_standardizations(self) -> Iterator[tuple[Encoding, np.ndarray]]:
        """Yield each encoding with its columns of `standardization`. All have the same width."""
        if self.encodings:
            blocks = np.hsplit(self.standardization, len(self.encodings))
            yield from zip(self.encodings, blocks, strict=True)

    def _assemble_inputs(
        self, scaled: np.ndarray, values: ColumnValues, features: np.ndarray, offsets: np.ndarray
    ) -> np.ndarray:
        blocks = [
            soft_clip(np.clip(scaled[:, : self.numeric_count], *self.linear_path.input_range)),
            standardize_features(features, self.standardization),
            scaled[:, self.numeric_count :],
            offsets,
            *(np.minimum(values[name], n - 1)[:, None] for name, n in self.embedding_sizes.items()),
        ]
        return _concatenate_columns(len(scaled), blocks)


def standardize_features(features: np.ndarray, standardization: np.ndarray) -> np.ndarray:
    """Clip to the training range, which may exclude an unseen level's zeros, and standardize."""
    low, high, center, factor = standardization
    return soft_clip((np.clip(features, low, high) - center) * factor)


def _fit_encodings(
    preprocessor: Preprocessor,
    values: ColumnValues,
    residuals: np.ndarray,
    plan: CrossFitPlan,
    min_rows: int,
    excluded: Container[str],
) -> Iterator[tuple[Encoding, np.ndarray]]:
    """Yield each encoding, with the training rows' out-of-fold features."""
    numbers = [column.name for column in preprocessor.numeric_columns]
    categories = [column.name for column in preprocessor.columns if column.kind == "category"]
    means, outputs = plan.compute_mean(plan.Y), plan.select_encoded_outputs()
    residual_plan = plan.with_target(residuals)
    residual_plan = target_encoding.remove_main_effects(values, numbers, residual_plan)
    numbers = [name for name in numbers if name not in excluded]
    categories = [name for name in categories if name not in excluded]
    selected = target_encoding.select_target_encodings(
        values, categories, numbers, residual_plan, min_rows
    )
    # Mean residuals are more precise than mean targets in regression, but not in classification.
    plan = (
        plan.with_target(plan.Y[:, outputs] - means[outputs]) if plan.is_one_hot else residual_plan
    )
    for axes in selected:
        codes = [axis.compute_codes(values) for axis in axes]
        yield TargetEncoding.cross_fit(axes, codes, plan, min_rows)
    for name, kind in preprocessor.kinds.items():
        if kind == "text" and (fit := TextEncoding.cross_fit(name, values, plan, min_rows)):
            yield fit


def _concatenate_columns(row_count: int, blocks: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty((row_count, 0)), *blocks], axis=1, dtype=np.float32)


def _get_embedding_size(column: CategoryColumn) -> int:
    min_rows = MIN_EMBEDDING_ROWS if column.high_cardinality else 0
    return min(max(sum(count >= min_rows for count in column.counts), 1), MAX_EMBEDDED_LEVELS) + 1
