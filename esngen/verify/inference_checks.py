"""Checks a compiled header against the reference implementation and against the trained model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.quantize.affine import quantize_integers, quantize_values
from esngen.quantize.calibration_inputs import CalibrationSet, compute_rms
from esngen.quantize.format_selection import run_single_precision
from esngen.quantize.input_check import (
    count_untrained_inputs,
    count_untrained_integers,
    get_training_ranges,
    quantize_training_ranges,
)
from esngen.quantize.integer_reference import run_integers, run_plan
from esngen.quantize.plan import IntegerPlan
from esngen.render.manifest import Manifest
from esngen.verify import test_vectors
from esngen.verify.comparison import FLOAT_TOLERANCE, CheckResult, compare_results
from esngen.verify.observer_checks import check_observer
from esngen.verify.online_checks import check_learning
from esngen.verify.runner import Runner, SampleArray

USER_CASE, NOMINAL_CASE, _ALL_STRESS_CASES = "your data", "typical signals", "all stress inputs"


class Verifier:
    """Generates the test cases for a header once, and checks any number of runners on them.

    Args:
        manifest: The header's manifest.
        recordings: The user's inputs, each of shape (rows, inputs). May be empty.
        max_update_count: Shortens the checks of online learning and of the observer, for a slow runner.
    """

    def __init__(
        self, manifest: Manifest, recordings: Sequence[FloatArray], max_update_count: int | None = None
    ) -> None:
        self._manifest, self._model, self._max_update_count = manifest, manifest.model, max_update_count
        self._calibration = CalibrationSet(manifest.model)
        self._stress_cases = test_vectors.generate_stress_inputs(manifest.model)
        cases = {USER_CASE: list(recordings), NOMINAL_CASE: self._calibration.inputs}
        self._in_range_cases = {name: inputs for name, inputs in cases.items() if inputs}

    def run_checks(self, runner: Runner) -> Iterator[CheckResult]:
        """Yield the result of each check as it completes."""
        model, plan = self._model, self._manifest.plan
        run_reference = partial(run_plan, plan) if plan else partial(run_single_precision, model)
        tolerance = (0.0 if plan else FLOAT_TOLERANCE) * self._calibration.output_std
        cases = self._in_range_cases | {name: [inputs] for name, inputs in self._stress_cases.items()}
        outputs = {}
        for case_name, recordings in cases.items():
            outputs[case_name] = _run_recordings(runner, runner.step, recordings)
            expected = [run_reference(inputs) for inputs in recordings]
            yield compare_results(
                "step", case_name, outputs[case_name], expected, model.output_names, tolerance
            )
        if plan:
            yield from self._check_integer_functions(runner, plan)
        if "check_inputs" in runner.functions:
            yield from self._check_range_functions(runner)
        if self._manifest.config.online:
            yield from check_learning(runner, self._manifest, tolerance, self._max_update_count)
        if model.observer is not None:
            yield from check_observer(runner, self._manifest, tolerance, self._max_update_count)
        yield from self._check_model_error(outputs)

    def _check_integer_functions(self, runner: Runner, plan: IntegerPlan) -> Iterator[CheckResult]:
        model = self._model
        inputs = test_vectors.generate_raw_integers(model)
        actual = _run_recordings(runner, runner.step_q, [inputs])
        yield compare_results("step_q", "any int16", actual, [run_integers(plan, inputs)], model.output_names)

        values = np.vstack(list(self._stress_cases.values()))
        actual, expected = [runner.run_function("quantize", values)], [quantize_values(plan.inputs, values)]
        yield compare_results("quantize", _ALL_STRESS_CASES, actual, expected, model.input_names)

        if "quantize_int" in runner.functions:
            counts = test_vectors.generate_adc_counts(model, plan)
            actual, expected = (
                [runner.run_function("quantize_int", counts)],
                [quantize_integers(plan.inputs, counts)],
            )
            yield compare_results("quantize_int", "any int32", actual, expected, model.input_names)

    def _check_range_functions(self, runner: Runner) -> Iterator[CheckResult]:
        model, plan = self._model, self._manifest.plan
        boundary_rows = test_vectors.generate_boundary_rows(get_training_ranges(model), np.float32)
        values = np.vstack([boundary_rows, self._stress_cases["out of range"]])
        cases: dict[str, tuple[SampleArray, SampleArray]] = {
            "check_inputs": (values, count_untrained_inputs(model, values))
        }
        if plan:
            limits = quantize_training_ranges(model, plan.inputs)
            boundaries = np.column_stack([limits, [scale.nan_value for scale in plan.inputs]])
            codes = np.vstack(
                [
                    test_vectors.generate_boundary_rows(boundaries, np.int16),
                    quantize_values(plan.inputs, values),
                ]
            )
            cases["check_inputs_q"] = codes, count_untrained_integers(model, plan.inputs, codes)
        for function, (inputs, counts) in cases.items():
            actual = [runner.run_function(function, inputs)]
            yield compare_results(function, "range limits", actual, [counts[:, None]], ["count"])

    def _check_model_error(self, outputs: Mapping[str, list[SampleArray]]) -> Iterator[CheckResult]:
        """Compare the header's `outputs`, by case name, with the trained model's."""
        was_measured_on_log = bool(self._calibration.measured_errors)
        is_reproducible = not self._calibration.is_chaotic or bool(
            self._manifest.plan and was_measured_on_log
        )
        for case_name, recordings in self._in_range_cases.items():
            # An error that training measured on the log takes precedence over one on generated inputs.
            is_enforced = is_reproducible and (case_name == USER_CASE or not was_measured_on_log)
            yield self._compare_with_model(case_name, recordings, outputs[case_name], is_enforced=is_enforced)
        # Far outside its training range a network may be near a bifurcation, and so sensitive to rounding.
        actual = [outputs[case_name][0] for case_name in self._stress_cases]
        recordings = list(self._stress_cases.values())
        yield self._compare_with_model(_ALL_STRESS_CASES, recordings, actual, is_enforced=False)

    def _compare_with_model(
        self, case_name: str, recordings: list[FloatArray], actual: list[SampleArray], *, is_enforced: bool
    ) -> CheckResult:
        expected = np.vstack(self._model.simulate(recordings))
        rms_errors = compute_rms(np.vstack(actual) - expected)
        tolerances = self._calibration.max_tolerance * np.maximum(
            1, expected.std(axis=0) / self._calibration.output_std
        )
        output = int(np.argmax(rms_errors / tolerances))
        rms_error, tolerance, failure = float(rms_errors[output]), float(tolerances[output]), None
        if is_enforced and not rms_error <= tolerance:
            failure = (
                f"on {case_name}, output {output} ({self._model.output_names[output]!r}) has an RMS error of "
                f"{rms_error:.3g} against the trained model, and the tolerance is {tolerance:.3g}"
            )
        enforced_tolerance = tolerance if is_enforced else None
        return CheckResult(
            "step", case_name, "the model (RMS)", len(expected), rms_error, enforced_tolerance, failure
        )


def _run_recordings(
    runner: Runner, step: Callable[[SampleArray], SampleArray], recordings: Sequence[SampleArray]
) -> list[SampleArray]:
    """Run `step` over each recording, from the initial state."""
    outputs = []
    for inputs in recordings:
        runner.init()
        outputs.append(step(inputs))
    return outputs
