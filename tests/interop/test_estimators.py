"""The estimators, in scikit-learn's estimator checks, pipelines and grid searches."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("sklearn")

from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import esngen
from esngen import ESNClassifier, ESNRegressor
from esngen.interop.estimators import CHECKS_THAT_SHUFFLE_TIME
from esngen.model.saturation import SaturationWarning

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FAST_OPTIONS = {"units": 3, "refine": "none", "effort": "low", "n_jobs": 1}
INPUTS = np.random.default_rng(0).normal(size=(400, 2))


@parametrize_with_checks(
    [ESNRegressor(**FAST_OPTIONS), ESNClassifier(**FAST_OPTIONS)],
    expected_failed_checks=lambda _: CHECKS_THAT_SHUFFLE_TIME,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_data_frame_columns_name_the_model_inputs(tmp_path):
    check_dataframe_column_names_consistency("ESNRegressor", ESNRegressor(**FAST_OPTIONS))
    model = (
        ESNRegressor(**FAST_OPTIONS).fit(pd.DataFrame(INPUTS, columns=["flow", "valve"]), INPUTS[:, 0]).model_
    )
    assert "valve" in esngen.export(model, tmp_path).read_text()


def test_grid_search_selects_more_units_for_a_delay():
    pipeline = make_pipeline(StandardScaler(), ESNRegressor(**FAST_OPTIONS))
    search = GridSearchCV(
        pipeline, {"esnregressor__units": [1, 12]}, cv=TimeSeriesSplit(2), error_score="raise"
    )
    search.fit(100 + INPUTS[:, :1], np.roll(INPUTS[:, 0], 2))
    assert search.best_params_ == {"esnregressor__units": 12}
    assert search.best_score_ > 0.8


def test_per_recording_classification_allows_shuffled_folds():
    rng = np.random.default_rng(0)
    labels = np.array(["2", "10", "7"] * 10)
    means = {"2": [1, 0], "10": [-1, 0], "7": [0, 1]}
    recordings = [rng.normal(means[label], 0.7, (rng.integers(15, 25), 2)) for label in labels]
    for X in (recordings, np.array([recording[:15] for recording in recordings])):
        assert (
            cross_val_score(ESNClassifier(**FAST_OPTIONS), X, labels, cv=2, error_score="raise").mean() > 0.9
        )


def test_numerically_equal_labels_are_rejected():
    with pytest.raises(ValueError, match="one number in two ways"):
        ESNClassifier(**FAST_OPTIONS).fit(INPUTS, ["1", "01", "2", "2"] * 100)


@pytest.mark.parametrize(("n_jobs", "expected"), [(None, 1), (3, 3), (-1, 8), (-2, 7), (-20, 1)])
def test_n_jobs_follows_the_scikit_learn_convention(n_jobs, expected, monkeypatch):
    monkeypatch.setattr("joblib._parallel_backends.cpu_count", lambda: 8)
    monkeypatch.setattr("esngen.interop.estimators.fit", fit := Mock(side_effect=StopIteration))
    with pytest.raises(StopIteration):
        ESNRegressor(n_jobs=n_jobs).fit(INPUTS, INPUTS[:, 0])
    assert fit.call_args.kwargs["jobs"] == expected


@pytest.mark.parametrize("n_jobs", [0, 1.5, "all"])
def test_invalid_n_jobs_is_named(n_jobs):
    with pytest.raises(ValueError, match="n_jobs must be"):
        ESNRegressor(n_jobs=n_jobs).fit(INPUTS, INPUTS[:, 0])


def test_predict_forward_fills_missing_inputs_and_warns_of_saturation():
    estimator = ESNRegressor(**FAST_OPTIONS).fit(INPUTS, INPUTS[:, 0])
    inputs = np.array([[2.0, 0], [np.nan, 0], [np.nan, 0], [-1, 0]])
    np.testing.assert_allclose(estimator.predict(inputs), [2, 2, 2, -1], atol=0.1)
    with pytest.warns(SaturationWarning):
        estimator.predict(100 * INPUTS)


@pytest.mark.parametrize("estimator_class", [ESNRegressor, ESNClassifier])
def test_time_index_gives_row_order_and_sample_period(estimator_class):
    frame = pd.DataFrame(INPUTS, index=pd.date_range("2024-01-01", periods=len(INPUTS), freq="100ms"))
    targets = (np.roll(INPUTS[:, 0], 1) > 0).astype(int)
    expected = estimator_class(**FAST_OPTIONS).fit(INPUTS, targets).predict(INPUTS)
    order = np.random.default_rng(0).permutation(len(INPUTS))
    estimator = estimator_class(**FAST_OPTIONS).fit(frame.iloc[order], targets[order])
    np.testing.assert_allclose(estimator.predict(frame.iloc[order]), expected[order])
    assert estimator.model_.sample_period_seconds == 0.1
