"""Element-wise comparison of a header's results with those of the reference implementation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.verify.runner import SampleArray

FLOAT_TOLERANCE = 1e-5  # relative to each output's standard deviation


@dataclass(frozen=True)
class CheckResult:
    """One row of a verification report.

    Attributes:
        function: The header's function, without its prefix.
        inputs: The name of the test case.
        against: What the results were compared with.
        steps: The number of rows compared.
        difference: The error in the worst column: its maximum, or its RMS where `against` says so.
        allowed: The tolerance for `difference`, or None if it is only reported.
        failure: The error message, or None if the check passed.
    """

    function: str
    case_name: str
    reference_name: str
    step_count: int
    difference: float
    tolerance: float | None
    failure: str | None

    @classmethod
    def from_load_check(cls, case_name: str, load_count: int, failure: str | None) -> Self:
        """Create the result of a pass-or-fail check of `load`."""
        return cls("load", case_name, "what was saved", load_count, float(bool(failure)), 0.0, failure)


def get_reference_name(*, is_bit_exact: bool) -> str:
    return "Python (bit for bit)" if is_bit_exact else "Python (largest)"


def compare_results(
    function: str,
    case_name: str,
    actual: Sequence[SampleArray],
    expected: Sequence[SampleArray],
    column_names: Sequence[str],
    tolerance: FloatArray | float = 0.0,
) -> CheckResult:
    """Check that every value is within its column's tolerance.

    Args:
        function: The header's function that produced `actual`.
        case_name: The name of the test case.
        actual: The header's results, one array of shape (rows, columns) for each recording.
        expected: The reference results, in the same shapes.
        column_names: For the failure message.
        tolerance: The maximum absolute error, as a scalar or with shape (columns,).
    """
    actual_rows, expected_rows = np.vstack(actual).astype(float), np.vstack(expected).astype(float)
    tolerances, errors = np.broadcast_to(tolerance, len(column_names)), np.abs(actual_rows - expected_rows)
    mismatches = np.argwhere(~(errors <= tolerances))  # NaN is a mismatch
    column, failure = int(np.argmax(errors.max(axis=0))), None
    if len(mismatches):
        step, column = mismatches[0].tolist()
        role = "input" if function.startswith("quantize") else "output"
        failure = (
            f"{function} on {case_name} first differs at step {step}, {role} {column} "
            f"({column_names[column]!r}): C gives {actual_rows[step, column]:.9g}, "
            f"Python {expected_rows[step, column]:.9g}"
        )
    reference_name = get_reference_name(is_bit_exact=not tolerances.any())
    max_error = float(errors[:, column].max())
    return CheckResult(
        function, case_name, reference_name, len(errors), max_error, float(tolerances[column]), failure
    )
