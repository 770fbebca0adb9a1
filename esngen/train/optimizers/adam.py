"""Kingma and Ba's Adam."""

import numpy as np

from esngen.common.arrays import FloatArray

_EPSILON = 1e-8


class Adam:
    """The moment estimates for `parameter_count` parameters, with decay rates `beta1` and `beta2`."""

    def __init__(self, parameter_count: int, beta1: float, beta2: float) -> None:
        self.beta1, self.beta2 = beta1, beta2
        self.first_moment, self.second_moment = np.zeros(parameter_count), np.zeros(parameter_count)
        self.step_count = 0

    def compute_step(self, gradient: FloatArray, learning_rate: float) -> FloatArray:
        """Update the moments with `gradient`, and return the step to add to the parameters."""
        self.step_count += 1
        self.first_moment = self.beta1 * self.first_moment + (1 - self.beta1) * gradient
        self.second_moment = self.beta2 * self.second_moment + (1 - self.beta2) * gradient**2
        mean = self.first_moment / (1 - self.beta1**self.step_count)
        rms = np.sqrt(self.second_moment / (1 - self.beta2**self.step_count))
        return np.asarray(-learning_rate * (mean / (rms + _EPSILON)))
