"""Checks a header's `correct_state` and `correct_state_q` against the reference implementation."""

from collections.abc import Iterator

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.model.observer_reference import simulate_observer
from esngen.quantize.observer_reference import observe_integers, observe_plan
from esngen.render.manifest import Manifest
from esngen.verify import test_vectors
from esngen.verify.comparison import CheckResult, compare_results
from esngen.verify.runner import Runner, SampleArray

_ROW_COUNT = 1000


def check_observer(
    runner: Runner, manifest: Manifest, tolerance: FloatArray, max_row_count: int | None
) -> Iterator[CheckResult]:
    """Yield the checks of a header that has an observer.

    Args:
        runner: Runs the header.
        manifest: The header's manifest.
        tolerance: The maximum absolute error of each output, with shape (outputs,).
        max_row_count: Shortens the checks, for a slow runner.
    """
    model, plan = manifest.model, manifest.plan

    def run_function(name: str, inputs: SampleArray, measured: SampleArray) -> list[SampleArray]:
        runner.init()
        return [runner.run_function(name, np.column_stack([inputs, measured]))]

    inputs, measured = test_vectors.generate_measurements(model, min(_ROW_COUNT, max_row_count or _ROW_COUNT))
    if plan:
        expected = observe_plan(plan, inputs, measured)
    else:
        expected = simulate_observer(model, inputs, measured, single_precision=True)
    actual = run_function("correct_state", inputs, measured)
    yield compare_results(
        "correct_state", "a drifting plant", actual, [expected], model.output_names, tolerance
    )
    if plan:
        q_inputs = test_vectors.generate_raw_integers(model)[:max_row_count]
        q_measured = test_vectors.generate_raw_measurements(model, len(q_inputs))
        actual = run_function("correct_state_q", q_inputs, q_measured)
        q_expected = [observe_integers(plan, q_inputs, q_measured)]
        yield compare_results("correct_state_q", "any int16", actual, q_expected, model.output_names)
