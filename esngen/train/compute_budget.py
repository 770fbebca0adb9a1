"""The compute budget, and the cost model that converts it to iteration, row and reservoir counts.

Work is counted in abstract units, as a polynomial in the problem's dimensions. It is never measured with a
clock, so the model that a seed produces does not depend on the machine's speed or load.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from esngen.train.config import Effort
from esngen.train.hyperparameters import HYPERPARAMETERS
from esngen.train.network.parameters import ParameterLayout

_TUNING = HYPERPARAMETERS.budget
_WORK = HYPERPARAMETERS.work


@dataclass(frozen=True)
class ComputeBudget:
    """`work` units to spend on networks of the given layout."""

    layout: ParameterLayout
    work: float

    @classmethod
    def from_effort(cls, layout: ParameterLayout, row_count: int, effort: Effort) -> Self:
        """Return the budget of one training run on a log of `row_count` rows."""
        reference = replace(layout, unit_count=_TUNING.reference_unit_count)
        size_ratio = _estimate_lm_row_work(layout) / _estimate_lm_row_work(reference)
        size_factor = np.clip(size_ratio, 1, _TUNING.max_size_ratio) ** _TUNING.size_exponent
        base_work = np.interp(row_count, _TUNING.row_count_knots, _TUNING.work_knots)
        return cls(layout, _TUNING.effort_factors[effort] * float(size_factor * base_work))

    @property
    def max_row_count(self) -> int:
        """The longest batch whose forward trace is within the memory limit."""
        return int(_TUNING.max_trace_size / (self.layout.signal_count + self.layout.unit_count))

    def take_fraction(self, fraction: float) -> Self:
        return replace(self, work=fraction * self.work)

    def count_iterations(self, row_count: int) -> int:
        """Return how many Levenberg-Marquardt iterations on `row_count` rows the budget covers."""
        fixed_work = _WORK.lm_iteration + _WORK.lm_cholesky * _estimate_trainable_count(self.layout) ** 3
        return int(self.work / (row_count * _estimate_lm_row_work(self.layout) + fixed_work))

    def count_rows(self, iteration_count: int) -> int:
        """Return on how many rows the budget covers `iteration_count` Levenberg-Marquardt iterations."""
        return min(self.max_row_count, int(self.work / iteration_count / _estimate_lm_row_work(self.layout)))

    def count_reservoirs(self, row_count: int) -> int:
        """Return for how many reservoirs the budget covers cross-validated readouts on `row_count` rows."""
        signal_count = self.layout.signal_count
        row_work = (
            _WORK.reservoir_row_output * self.layout.output_count
            + _WORK.reservoir_row_signal * signal_count
            + _WORK.reservoir_row_gram * signal_count**2
        )
        solver_work = _WORK.reservoir_eigendecomposition * signal_count**3
        return int(self.work / (_WORK.reservoir + row_count * row_work + solver_work))

    def count_epochs(self, row_count: int, row_work: float) -> int:
        """Return how many epochs on `row_count` rows the budget covers, at `row_work` units per row."""
        parameter_work = _WORK.epoch_parameter * self.layout.parameter_count
        return int(self.work / (row_count * row_work + _WORK.epoch + parameter_work))


def estimate_epoch_row_work(layout: ParameterLayout, *, uses_rtrl: bool, uses_covariance: bool) -> float:
    """Return the work per row of one epoch of a gradient optimizer, including its forward passes."""
    weight_count = layout.weight_count
    work = (
        _WORK.forward_row
        + _WORK.forward_row_unit * layout.unit_count
        + _WORK.forward_row_weight * weight_count
    )
    if uses_rtrl:
        weight_work = _WORK.rtrl_row_weight + _WORK.rtrl_row_propagation * layout.state_count**2
        work += _WORK.rtrl_row + weight_count * weight_work
    if uses_covariance:
        work += _WORK.ekf_row_covariance * weight_count**2 * layout.output_count
    return work


def _estimate_trainable_count(layout: ParameterLayout) -> int:
    """Count the parameters of a network without feedback."""
    return layout.state_count * (layout.input_count + layout.unit_count + 1) + 3 * layout.unit_count


def _estimate_lm_row_work(layout: ParameterLayout) -> float:
    """Sum the forward passes, the sensitivity propagation and the accumulation of JᵀJ."""
    trainable_count = _estimate_trainable_count(layout)
    return _WORK.lm_row + trainable_count * (
        _WORK.lm_row_parameter
        + _WORK.lm_row_propagation * layout.state_count**2
        + _WORK.lm_row_hessian * trainable_count * layout.output_count
    )
