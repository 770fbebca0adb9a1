"""The observer: gains that move the state by the error of each measured output.

Each output has two more states, both initially 0: a disturbance p that is added to it, and a constant
disturbance q that p approaches. After the network has produced or held y, every row computes

    p  += (q - p) / 2^disturbance_shift
    out = clamp(y + p)

Then, for each measured output o in turn, with e = measured[o] - (y[o] + p[o]) and all values standardized:

    [x, y, p, q] = clamp([x, y, p, q] + gains[schedule index, o] e)

The schedule index follows from the output's age: the row count since its previous measurement.
"""

from dataclasses import dataclass

import numpy as np

from esngen.common.arrays import FloatArray, IntArray, validate_array
from esngen.common.errors import InputError

# The largest age of each schedule index. The next index is for any longer gap, and the last one is for an
# output's first measurement. Stored models and plans rely on these values.
MAX_AGES = (1, 3, 7, 15, 63)
LONG_GAP_AGE, FIRST_MEASUREMENT_AGE = MAX_AGES[-1] + 1, MAX_AGES[-1] + 2
SCHEDULE_LENGTH = len(MAX_AGES) + 2
SCHEDULE_INDICES = np.searchsorted([*MAX_AGES, LONG_GAP_AGE], np.arange(FIRST_MEASUREMENT_AGE + 1))  # by age
MAX_DISTURBANCE_SHIFT = 8


@dataclass(frozen=True, eq=False)
class Observer:
    """The constants of an observer for N units and L outputs.

    Attributes:
        gains: (SCHEDULE_LENGTH, L, N + 3 L), from a standardized output error to [x, y, p, q].
        disturbance_shift: (L,) log2 of the time constant, in rows, with which p approaches q.
    """

    gains: FloatArray
    disturbance_shift: IntArray

    def __post_init__(self) -> None:
        gains = validate_array("the observer's gains", self.gains)
        shifts = validate_array("the observer's disturbance_shift", self.disturbance_shift)
        if not np.isin(shifts, np.arange(MAX_DISTURBANCE_SHIFT + 1)).all():
            raise InputError(
                f"the observer's disturbance_shift must hold integers from 0 to {MAX_DISTURBANCE_SHIFT}"
            )
        for name, array in (("gains", gains), ("disturbance_shift", shifts.astype(np.int64))):
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    def expand_gains(self) -> FloatArray:
        """Return the gains to [x, y, held outputs, p, q]: a header holds a copy of y between steps."""
        end = self.gains.shape[2] - 2 * len(self.disturbance_shift)
        return np.concatenate([self.gains[..., :end], self.gains[..., -3 * len(self.disturbance_shift) :]], 2)

    def check_shapes(self, unit_count: int, output_count: int) -> None:
        """Raise InputError unless the arrays fit a model of this size."""
        shape = (SCHEDULE_LENGTH, output_count, unit_count + 3 * output_count)
        validate_array("the observer's gains", self.gains, shape)
        validate_array("the observer's disturbance_shift", self.disturbance_shift, (output_count,))


def subsample_measurements(targets: FloatArray, interval: int) -> FloatArray:
    """Return `targets`, of shape (rows, L), with NaN except at rows 0, `interval`, 2 `interval`, ..."""
    measured = np.full(targets.shape, np.nan)
    measured[::interval] = targets[::interval]
    return measured


def add_last_offset(outputs: FloatArray, measured: FloatArray) -> FloatArray:
    """Return a free run's `outputs` plus their error at the last earlier measurement: an observer's baseline.

    Both arrays have the shape (rows, L). NaN in `measured` marks an output that was not measured.
    """
    errors = np.vstack([np.zeros((1, outputs.shape[1])), measured - outputs])[:-1]
    last_rows = np.maximum.accumulate(np.where(np.isnan(errors), 0, np.arange(len(errors))[:, None]), axis=0)
    return np.asarray(outputs + np.take_along_axis(errors, last_rows, axis=0))
