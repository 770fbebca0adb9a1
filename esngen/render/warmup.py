"""How many steps a network needs to forget its initial state."""

from typing import NamedTuple

import numpy as np

from esngen.model.model import Model
from esngen.quantize.calibration_inputs import MAX_RELATIVE_ERROR, generate_calibration_inputs

_MAX_STEP_COUNT = 2**31 - 1
_MAX_SETTLING_FRACTION = 0.9  # of the simulated steps; later agreement may be coincidence


class Warmup(NamedTuple):
    step_count: int  # a lower bound, without fading memory
    has_fading_memory: bool


def determine_warmup(model: Model) -> Warmup:
    """Return the settling time that training measured on the log, or else measure it on generated inputs."""
    stored = model.metadata.get("warm_up_rows")
    if type(stored) is int and 0 <= stored <= _MAX_STEP_COUNT:
        return Warmup(stored, model.metadata.get("forgets_its_start") is not False)
    recordings = generate_calibration_inputs(model)
    factor = model.front_end.decimation_factor
    start = len(recordings[0]) // 4 // factor * factor  # both runs must advance at the same rows
    continued = np.array(model.simulate(recordings))[:, start:]  # (recordings, rows, L)
    restarted = np.array(model.simulate([inputs[start:] for inputs in recordings]))
    rms_difference = np.sqrt(np.mean(np.square(restarted - continued), axis=0))
    differs = (rms_difference > MAX_RELATIVE_ERROR * continued.std(axis=(0, 1))).any(axis=1)
    step_count = int(np.flatnonzero(differs).max(initial=-1)) + 1
    return Warmup(step_count, step_count <= _MAX_SETTLING_FRACTION * len(differs))
