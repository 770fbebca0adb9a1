"""Units in column names, and conversion between SI prefixes."""

import pytest

from esngen.data.units import find_prefix_exponent, is_same_quantity


@pytest.mark.parametrize(
    ("unit", "other_unit", "expected"),
    [
        *[("mV", "V", -3), ("MW", "mW", 9), ("µA", "uA", 0), ("hPa", "kPa", -1), ("mbar", "bar", -3)],
        *[
            ("kg", "g", 3),
            ("kΩ", "ohm", 3),
            ("millivolts", "v", -3),
            ("mm/s^2", "m/s²", -3),
            ("cm2", "m2", -4),
        ],
        *[
            ("m/ms", "m/s", 3),
            ("ml/min", "L/min", -3),
            ("degC", "°C", 0),
            ("RPM", "rpm", 0),
            ("mGy", "Gy", -3),
        ],
        *[("mdps", "dps", -3), ("krpm", "rpm", 3), ("mdeg/s", "°/s", -3), ("kpsi", "psi", 3)],
        *[("N.m", "mNm", 3), ("cd", "cd", 0), ("furlong", "Furlong", 0), ("us", "ms", -3), ("nT", "uT", -3)],
        *[
            ("°F", "°C", None),
            ("K", "°C", None),
            ("min", "in", None),
            ("psi", "bar", None),
            ("m", "m/s", None),
        ],
        *[
            ("g", "m/s2", None),
            ("mA", "mV", None),
            ("l/min", "l/h", None),
            ("deg", "rad", None),
            ("ms", "mS", None),
        ],
    ],
)
def test_prefix_exponent(unit, other_unit, expected):
    assert find_prefix_exponent(unit, other_unit) == expected


@pytest.mark.parametrize(
    ("name", "other_name", "expected"),
    [
        ("temp (mV)", "Temp", True),
        ("current [mA]", "current(A)", True),
        ("current_mA", "current_A", True),
        ("U/mV", "U / V", True),
        ("phase_A", "phase_C", False),
        ("phase_A", "phase", False),
        ("temp (inlet)", "temp (outlet)", False),
        ("acc[2]", "acc[3]", False),
    ],
)
def test_names_of_one_quantity(name, other_name, expected):
    assert is_same_quantity(name, other_name) is expected
