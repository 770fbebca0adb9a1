"""The float header's tanh table."""

import hashlib

import numpy as np

from esngen.model.activation_tables import MIDDLE_SEGMENT, build_cubic_table


def test_the_table_is_accurate_and_identical_on_every_machine():
    table = build_cubic_table(sigmoid=False)
    s = np.linspace(-7.99, 7.99, 20_001)
    segments = table.coefficients[MIDDLE_SEGMENT + np.trunc(s * table.segments_per_unit).astype(int)]
    assert np.abs(np.polyval(segments.T.astype(float), s) - np.tanh(s)).max() < 1e-6
    assert hashlib.sha256(table.coefficients.astype("<f4").tobytes()).hexdigest()[:16] == "c320f5a682de4dd4"
