"""scikit-learn estimators. A sample is a time step, so the order of the rows matters."""

import math
import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from scipy.special import softmax

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.data.label_encoding import encode_labels, find_classes
from esngen.data.recordings import Recordings
from esngen.model.activations import Activation
from esngen.model.model import Model
from esngen.model.time_index import find_index_period, find_time_order
from esngen.pipeline.training import UnitCount, fit
from esngen.train.config import Effort, OptimizerName
from esngen.train.data.preprocessing import MIN_ROW_COUNT

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_consistent_length,
        check_is_fitted,
        check_random_state,
        column_or_1d,
        validate_data,
    )
except ImportError as error:
    raise ImportError(
        "the estimators need scikit-learn 1.6 or later: pip install 'esngen[sklearn]'"
    ) from error

# The checks that no recurrent model can pass, in the form of `check_estimator`'s `expected_failed_checks`.
CHECKS_THAT_SHUFFLE_TIME = {
    "check_methods_sample_order_invariance": "a row's output depends on the rows before it",
    "check_methods_subset_invariance": "a row on its own has no rows before it",
}

_VALIDATION_OPTIONS = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """The parameters are those of `esngen.fit`; `random_state` is its `seed`.

    `n_jobs` is as in scikit-learn: None is 1 outside `joblib.parallel_config`, -1 is all cores, and -2 is
    all but one.
    """

    model_: Model

    def __init__(
        self,
        units: UnitCount = 10,
        *,
        washout: int | None = None,
        refine: OptimizerName = "lm",
        activation: Activation | None = None,
        feedback: bool | None = None,
        effort: Effort = "normal",
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.units = units
        self.washout = washout
        self.refine = refine
        self.activation = activation
        self.feedback = feedback
        self.effort = effort
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _train_model(
        self, recordings: list[FloatArray], period: float | None, **ground_truth: list[Any]
    ) -> Model:
        """Train on `recordings`, which are in time order and sampled every `period` seconds.

        `ground_truth` is the argument `y` or `labels` of `esngen.fit`, with an item for each recording.
        """
        # The first folds of a search may be too short, and should score badly instead of failing.
        repeat_count = math.ceil((MIN_ROW_COUNT + 2) / sum(map(len, recordings)))  # 2 for the default washout
        if repeat_count > 1:
            warnings.warn("there are too few rows for validation, so the model may overfit", stacklevel=3)
        options = self.get_params()
        seed, jobs = options.pop("random_state"), options.pop("n_jobs")
        if jobs == 0 or not isinstance(jobs, Integral | None):
            raise InputError(f"n_jobs must be None or a nonzero integer, not {jobs!r}")
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        options |= {name: values * repeat_count for name, values in ground_truth.items()}
        model = fit(recordings * repeat_count, **options, seed=seed, jobs=effective_n_jobs(jobs))
        names = getattr(self, "feature_names_in_", model.input_names)
        inputs = tuple(
            replace(channel, name=str(name)) for channel, name in zip(model.inputs, names, strict=True)
        )
        return replace(model, inputs=inputs, sample_period_seconds=period)

    def _run_model(self, recordings: Any) -> list[FloatArray]:
        """Return each recording's outputs, in time order. Inputs are forward-filled, as in training."""
        inputs = self._validate_recordings(recordings, reset=False)
        return list(self.model_.predict(Recordings.from_arrays(inputs, inputs).inputs))

    def _predict_rows(self, X: Any) -> FloatArray:
        """Return the outputs for one recording, in the order of its rows."""
        (ordered_outputs,) = self._run_model([X])
        outputs = np.empty_like(ordered_outputs)
        outputs[find_time_order(X)] = ordered_outputs
        return outputs

    def _validate_recordings(self, X: Any, *, reset: bool) -> list[FloatArray]:
        """Return the recordings as arrays, in the order of their time index if they have one."""
        return [
            validate_data(self, u, reset=reset and index == 0, **_VALIDATION_OPTIONS)[find_time_order(u)]
            for index, u in enumerate(X)
        ]


class ESNRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A regressor of one recording, with `X` of shape (rows, inputs). `model_` is the trained `Model`."""

    def fit(self, X: Any, y: Any) -> Self:
        order, period = find_time_order(X), find_index_period(X)
        X, y = validate_data(
            self, X, y, multi_output=True, y_numeric=True, ensure_min_samples=2, **_VALIDATION_OPTIONS
        )
        self.model_ = self._train_model([X[order]], period, y=[y[order]])
        self._target_shape = y.shape[1:]
        return self

    def predict(self, X: Any) -> FloatArray:
        """Return the outputs for `X` of shape (rows, inputs). Each call starts from the initial state."""
        check_is_fitted(self)
        return self._predict_rows(X).reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class ESNClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A classifier of rows or of recordings. `model_` is the trained `Model`.

    `X` is (rows, inputs) with a label per row; or (recordings, rows, inputs), or a list of (rows, inputs),
    with a label per recording.
    """

    def fit(self, X: Any, y: Any) -> Self:
        if _has_several_recordings(X):
            check_consistent_length(X, y := column_or_1d(y, warn=True))
            recordings, labels = self._validate_recordings(X, reset=True), list(y)
            period = find_index_period(X[0])
        else:
            order, period = find_time_order(X), find_index_period(X)
            X, y = validate_data(self, X, y, ensure_min_samples=2, **_VALIDATION_OPTIONS)
            recordings, labels = [X[order]], [y[order]]
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise InputError("the labels are all of one class")
        if len(find_classes([self.classes_])) < len(self.classes_):
            raise InputError("labels must not be empty, or spell one number in two ways, as '1' and '01' do")
        labels = [np.broadcast_to(label, len(u)) for label, u in zip(labels, recordings, strict=True)]
        self.model_ = self._train_model(recordings, period, labels=labels)
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the softmax of the model's scores. A recording's scores are those of its last row."""
        check_is_fitted(self)
        if _has_several_recordings(X):
            scores = np.array([rows[-1] for rows in self._run_model(X)])
        else:
            scores = self._predict_rows(X)
        (columns,) = encode_labels([self.classes_], self.model_.classes)  # the model sorts "2" before "10"
        return np.asarray(softmax(scores[:, columns], axis=1))

    def predict(self, X: Any) -> Any:
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


def _has_several_recordings(X: Any) -> bool:
    return getattr(X, "ndim", 0) == 3 or (isinstance(X, list | tuple) and len(X) > 0 and np.ndim(X[0]) == 2)
