"""Checks a header's online learning against the reference: its outputs, its weights, `save` and `load`."""

from collections.abc import Iterator

import numpy as np

from esngen.common.arrays import FloatArray, IntArray
from esngen.common.errors import InputError
from esngen.model.model import Model
from esngen.online import blob
from esngen.online.replay import replay
from esngen.quantize.affine import quantize_targets, quantize_values
from esngen.quantize.online_reference import learn_integers, learn_plan
from esngen.render.manifest import Manifest
from esngen.verify.comparison import FLOAT_TOLERANCE, CheckResult, compare_results, get_reference_name
from esngen.verify.runner import Runner
from esngen.verify.test_vectors import generate_drifting_plant

_LEARN_Q_UPDATE_COUNT, _LEARN_UPDATE_COUNT = 100_000, 3000
_MULTIPLICATION_BUDGET = 3e8  # reduces the update count of very large networks
_FAULT_PERIOD = 3000  # rows
_CASE_NAME = "a drifting plant"


def check_learning(
    runner: Runner, manifest: Manifest, tolerance: FloatArray, max_update_count: int | None
) -> Iterator[CheckResult]:
    """Yield the checks of `learn`, `learn_q`, `save` and `load`.

    Args:
        runner: Runs a header that was exported with online learning.
        manifest: The header's manifest.
        tolerance: The maximum absolute error of each output of `learn`, with shape (outputs,).
        max_update_count: Replaces the default number of weight updates for each output.
    """
    model, plan = manifest.model, manifest.plan
    budgeted_count = max(_LEARN_UPDATE_COUNT, int(_MULTIPLICATION_BUDGET / model.unit_weights.size))
    update_count = min(max_update_count or _LEARN_Q_UPDATE_COUNT, budgeted_count)

    # Two recordings, so that `reset` is checked too.
    inputs, targets = _generate_case(model, min(update_count, _LEARN_UPDATE_COUNT))
    input_halves, target_halves = np.array_split(inputs, 2), np.array_split(targets, 2)
    expected, weight_deltas = _run_reference(manifest, input_halves, target_halves)
    runner.init()
    actual = [runner.learn(input_halves[0], target_halves[0])]
    runner.reset()
    actual.append(runner.learn(input_halves[1], target_halves[1]))
    yield compare_results("learn", _CASE_NAME, actual, expected, model.output_names, tolerance)

    if plan:
        inputs, targets = _generate_case(model, update_count)
        q_inputs, q_targets = quantize_values(plan.inputs, inputs), quantize_targets(plan.outputs, targets)
        q_expected, weight_deltas = learn_integers(plan, [q_inputs], [q_targets])
        runner.init()
        actual = [runner.learn_q(q_inputs, q_targets)]
        yield compare_results("learn_q", _CASE_NAME, actual, q_expected, model.output_names)

    saved = runner.save()
    yield _check_saved_weights(manifest, saved, weight_deltas)
    yield _check_load(runner, saved)


def _generate_case(model: Model, update_count: int) -> tuple[FloatArray, FloatArray]:
    """Return a drifting plant's inputs and targets, with each sensor fault that the guard handles."""
    inputs, targets = generate_drifting_plant(model, update_count)
    period = min(len(inputs), _FAULT_PERIOD)
    for start in range(0, len(inputs) - period + 1, period):
        # Views of consecutive intervals. Faults start late, so that there are weights to restore.
        u, t = (np.array_split(values[start : start + period], 8) for values in (inputs, targets))
        t[2][:, 0] = np.nan_to_num(t[2][:1, 0])
        u[4][:, -1] = u[4][:1, -1]
        u[6][:1, 0], u[6][-1:, -1] = np.nan, np.inf
    return inputs, targets


def _run_reference(
    manifest: Manifest, inputs: list[FloatArray], targets: list[FloatArray]
) -> tuple[list[FloatArray], IntArray]:
    """Return the outputs of each recording, and the final weight deltas in the blob's fixed-point format."""
    if manifest.plan:
        return learn_plan(manifest.plan, inputs, targets)
    options = manifest.config
    assert options.online
    outputs, weight_deltas = replay(
        manifest.model,
        inputs,
        targets,
        options.online,
        options.rate,
        single_precision=True,
        guard=manifest.learning_guard,
    )
    return outputs, (weight_deltas * 2.0**blob.DELTA_BITS).astype(np.int64)


def _check_saved_weights(manifest: Manifest, saved: bytes, expected_deltas: IntArray) -> CheckResult:
    tolerance, failure = 0.0 if manifest.plan else FLOAT_TOLERANCE, None
    try:
        errors = np.abs(blob.decode_blob(manifest.model, saved) - expected_deltas) / 2**blob.DELTA_BITS
    except InputError as error:
        max_error, failure = np.nan, f"save wrote an invalid blob: {error}"
    else:
        max_error = float(errors.max())
        if max_error > tolerance:
            output, weight = np.argwhere(errors > tolerance)[0]
            failure = f"learned weight {weight} of output {output} differs from the reference"
    reference_name = get_reference_name(is_bit_exact=not tolerance)
    return CheckResult("save", "the learned weights", reference_name, 1, max_error, tolerance, failure)


def _check_load(runner: Runner, saved: bytes) -> CheckResult:
    runner.init()
    initial, failure = runner.save(), None
    corrupt = saved[:9] + bytes([saved[9] ^ 1]) + saved[10:]
    if runner.load(corrupt) or runner.save() != initial:
        failure = "load did not reject a corrupt blob"
    elif not runner.load(saved) or runner.save() != saved:
        failure = "load did not restore what save wrote"
    return CheckResult.from_load_check("a corrupt and a valid blob", 2, failure)
