"""Declared input ranges, in every trainer."""

import numpy as np
import pytest
from scipy.signal import lfilter

import esngen
from esngen.common.errors import InputError
from esngen.data.recordings import Recordings
from esngen.quantize.format_selection import choose_plan
from esngen.quantize.integer_reference import run_plan
from esngen.train.config import TrainingConfig
from esngen.train.data.preprocessing import standardize_dataset

U = np.repeat(np.random.default_rng(0).uniform(3, 7, 60), 5)
Y = lfilter([0.2], [1, -0.8], U - 5) + 0.02 * np.random.default_rng(1).normal(size=len(U))
SETTINGS = {"units": 2, "effort": "low", "jobs": 1}


def standardize_inputs(u, input_ranges):
    return standardize_dataset(Recordings.from_arrays(u, Y), None, input_ranges).inputs


@pytest.fixture(scope="module")
def default_model():
    return esngen.fit(U, Y, **SETTINGS)


def test_the_training_ranges_default_to_the_extremes(default_model):
    assert default_model.inputs[0].training_range == (U.min(), U.max())
    assert default_model.outputs[0].training_range == (Y.min(), Y.max())


@pytest.mark.parametrize(
    "options",
    [
        {"y": Y, "refine": "none", "effort": "low"},
        {"y": Y, "method": "esn"},
        {"y": Y, "method": "bpdc", "epochs": 1},
        {"labels": U > 5, "refine": "none", "effort": "low"},
        {"forecast": 1, "refine": "none", "effort": "low"},
    ],
)
def test_every_trainer_applies_the_range(options):
    declared = (U.min(), 30.0)  # a forecaster's dither crosses the lower bound
    (channel,) = esngen.fit(U, units=3, jobs=1, input_ranges={"U": declared}, **options).inputs
    assert channel.training_range == declared
    assert declared[0] - 0.1 < channel.low < declared[0] and 30 < channel.high < 30.1


def test_a_warm_start_applies_the_range(default_model):
    model = esngen.refine(default_model, U, Y, effort="low", jobs=1, input_ranges={"u": (0, 30)})
    assert model.inputs[0].training_range == (0, 30)


def test_a_wide_range_keeps_the_outputs_and_fixed_point_accuracy(default_model):
    model = esngen.fit(U, Y, input_ranges={"u": (0, 400)}, **SETTINGS)
    expected = default_model.predict(U)
    assert np.std(model.predict(U) - expected) < 0.005
    assert np.std(run_plan(choose_plan(model).plan, U[:, None]).ravel() - expected.ravel()) < 0.01


def test_integer_inputs_keep_integer_limits():
    (channel,) = standardize_inputs(np.rint(100 * U), {"u": (0, 1023)})
    assert (channel.whole, channel.low, channel.high) == (True, -3, 1026)


@pytest.mark.parametrize(
    ("input_ranges", "message"),
    [
        ({"y": (0, 9)}, "'y', which is not an input; the inputs are 'u'"),
        ({"u": (0, 6)}, "outside its declared range 0:6"),
        ({"u": (0, 9), "U": (0, 8)}, "declared twice"),
        ({"u": (9, 9)}, "low must be below high"),
        ({"u": (0, np.inf)}, "low must be below high"),
        ({"u": "09"}, r"must be \(low, high\)"),
        ([(0, 9)], "must map input names"),
    ],
)
def test_rejects_an_invalid_range(input_ranges, message):
    with pytest.raises(InputError, match=message):
        standardize_inputs(U, TrainingConfig(input_ranges=input_ranges).input_ranges)
