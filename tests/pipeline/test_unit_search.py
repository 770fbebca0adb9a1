"""`--units auto`."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import esngen
from esngen.common.errors import InputError
from esngen.pipeline.heads.regression import RegressionHead
from esngen.pipeline.unit_search import remove_dead_units, search_unit_count
from esngen.train.config import TrainingConfig
from esngen.train.result import TrainingResult
from tests.support.models import create_dense_model
from tests.support.tools import require_toolchain

U = np.random.default_rng(0).uniform(-1, 1, 300)
Y = np.tanh(2 * np.convolve(U, [0.5, 0.25, 0.25])[:300])


def run_search(errors, budget=None, uses_selection_error=True):
    """Return (selected size, trained sizes, result). `errors` maps a size to an error or an exception."""
    unit_counts, fractions = [], []

    def train_model(config, on_progress):
        unit_counts.append(config.units)
        if not isinstance(error := errors[config.units], float):
            raise error
        on_progress("start", 0)
        on_progress("end", 1)
        # With a selection error, the validation RMSE would select the opposite size.
        metrics = {"refined": np.array([1 / error if uses_selection_error else error])}
        model, selection_error = (
            create_dense_model(config.units, outputs=1),
            error if uses_selection_error else None,
        )
        return TrainingResult(
            model, False, [], metrics, hints=["try more units"], selection_error=selection_error
        )

    unit_count, result = search_unit_count(
        train_model,
        RegressionHead(),
        TrainingConfig(),
        budget,
        lambda _, fraction: fractions.append(fraction),
    )
    assert fractions == sorted(fractions) and fractions[-1] <= 1
    assert result.model.units == unit_count and "try more units" not in result.hints
    return unit_count, unit_counts, result


@pytest.mark.parametrize("uses_selection_error", [True, False])
@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ({10: 1.0, 20: 0.9, 40: 0.8}, 40),
        ({10: 1.0, 20: 0.9, 40: 0.95}, 20),
        ({10: 1.0, 20: 0.97, 5: 1.5}, 20),
        ({10: 1.0, 20: 0.995, 5: 1.5}, 10),
        ({10: 1.0, 20: 1.1, 5: 1.005}, 5),
        ({10: 1.0, 20: 0.5, 40: InputError("too many weights")}, 20),
    ],
)
def test_sizes_are_tried_in_order_and_the_best_is_kept(errors, expected, uses_selection_error):
    assert run_search(errors, None, uses_selection_error)[:2] == (expected, list(errors))


def test_an_interruption_keeps_the_best_size_so_far():
    unit_count, _, result = run_search({10: 1.0, 20: KeyboardInterrupt()})
    assert unit_count == 10 and result.interrupted


def test_doubling_stops_beyond_the_budget():
    budget = SimpleNamespace(
        measure_usage=lambda model: model.units, compute_utilization=lambda units: units / 15
    )
    assert run_search({10: 1.0, 20: 0.5}, budget)[:2] == (20, [10, 20])


def test_removing_dead_units_keeps_the_outputs():
    model = create_dense_model(4, outputs=1)
    # Only unit 3 reaches the output, and it reads unit 1.
    w = model.w * [[1, 1, 1, 1], [0, 1, 0, 0], [1, 1, 1, 1], [0, 1, 0, 1]]
    model = replace(model, w=w, w_out=model.w_out * [1, 0, 0, 0, 1, 0], x0_gain=np.arange(4.0)[:, None] / 4)
    reduced = remove_dead_units(model)
    assert reduced.units == 2
    np.testing.assert_allclose(reduced.predict(U), model.predict(U), atol=1e-12)


def test_fit_selects_a_size():
    model = esngen.fit(U, Y, units="auto", refine="none", effort="low", jobs=1)
    expected = esngen.fit(U, Y, units=model.training["units"], refine="none", effort="low", jobs=1)
    np.testing.assert_allclose(model.predict(U), expected.predict(U), atol=1e-12)
    with pytest.raises(InputError, match="units cannot be chosen"):
        esngen.refine(model, U, Y, units="auto")
    with pytest.raises(InputError, match="or auto"):
        esngen.fit(U, Y, units="many")


def test_the_selected_size_meets_a_budget():
    require_toolchain("cortex-m0")
    options = {"target": "cortex-m0", "max_cycles": 600, "refine": "none", "effort": "low", "jobs": 1}
    model = esngen.fit(U, Y, units="auto", validation=(U, Y), **options)
    (chosen,) = (point for point in model.training["budget"]["trade_off"] if point["chosen"])
    assert chosen["cycles"] <= 600 and chosen["units"] == model.units
