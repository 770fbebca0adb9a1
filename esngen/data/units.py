"""Units of measurement in column names and units rows, and conversion between SI prefixes."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

_PREFIX_EXPONENTS = {
    prefix: exponent
    for prefixes, exponent in (
        ("", 0),
        ("p|pico", -12),
        ("n|nano", -9),
        ("u|μ|micro", -6),
        ("m|milli", -3),
        ("c|centi", -2),
        ("d", -1),
        ("h|hecto", 2),
        ("k|K|kilo", 3),
        ("M|mega", 6),
        ("G|giga", 9),
    )
    for prefix in prefixes.split("|")
}
# The spellings of each unit, ignoring case. An exact symbol takes precedence: "g" is not "G".
_PREFIXED_UNITS = {
    **dict.fromkeys(("Wh", "Ah", "VA", "var", "H", "Nm", "bar", "J", "T", "G", "S", "lx", "lm", "Sv"), ""),
    **dict.fromkeys(("Torr", "mol", "eV", "Wb", "As", "Ws", "psi", "rpm", "dps"), ""),
    "V": "volts?",
    "A": "amp(ere)?s?",
    "W": "watts?",
    "Ω": "ohms?",
    "Hz": "hertz",
    "N": "newtons?",
    "m": "met(er|re)s?",
    "s": "sec(ond)?s?",
    "g": "grams?",
    "l": "lit(er|re)s?",
    "Pa": "pascals?",
    "C": "(°|o|deg(rees?)?)c|celsius",
    "F": "(°|o|deg(rees?)?)f|fahrenheit",
    "K": "°k|kelvin",
    "rad": "radians?",
    "°": "deg(rees?)?",
}
_UNPREFIXED_UNITS = {
    **dict.fromkeys(("mmHg", "inHg", "atm", "mph", "kn", "ft", "lb", "lbf", "oz"), ""),
    **dict.fromkeys(("gal", "hp", "dB", "dBm", "dBA", "ppm", "ppb", "cd"), ""),
    "%": "percent|pct|%rh|rh%",
    "min": "minutes?",
    "h": "hrs?|hours?",
    "in": "inch(es)?",
    "counts": "count|lsb|adc|raw",
}
_TEMPERATURE_UNITS = {"C", "F", "K"}


class Unit(NamedTuple):
    """A unit is 10 ** `exponent` times `base`, which has no prefixes."""

    base: str
    exponent: int


class ColumnName(NamedTuple):
    """A name split into a quantity and a unit.

    `unit` is in brackets, as in "temp (mV)". `suffix` is a unit after an underscore or a slash, which
    is only a hint: "phase_A" need not be in amperes.
    """

    quantity: str
    unit: str = ""
    suffix: str = ""


@lru_cache(maxsize=4096)
def parse_unit(text: str) -> Unit | None:
    """Parse a unit such as "mV" or "km/s^2". Return None if it has an unknown symbol."""
    text = re.sub(r"[\s^]|\*\*", "", unicodedata.normalize("NFKC", text))
    bases, exponent = [], 0
    for index, factors in enumerate(text.split("/")):
        for factor in re.split("[*·⋅.]", factors):
            symbol = factor.rstrip("23")
            if len(factor) > len(symbol) + 1 or (unit := _parse_symbol(symbol)) is None:
                return None
            power = int(factor[len(symbol) :] or 1) * (-1 if index else 1)
            bases.append(unit.base + (f"^{power}" if power != 1 else ""))
            exponent += unit.exponent * power
    return Unit("".join(bases), exponent) if abs(exponent) <= 30 else None


@lru_cache(maxsize=4096)
def split_name(name: str) -> ColumnName:
    """Split off a known unit. Other text in brackets, as in "temp (inlet)", is part of the quantity."""
    if (match := re.fullmatch(r"(.*\S) ?[(\[]([^()\[\]]+)[)\]]", name)) and parse_unit(match[2]):
        return ColumnName(match[1].rstrip("_"), unit=match[2].strip())
    match = re.fullmatch(r"(\w+) ?/ ?(\w+)", name) or re.fullmatch(r"(.+)[_ ](\w+)", name)
    if match and parse_unit(match[2]):
        return ColumnName(match[1], suffix=match[2])
    return ColumnName(name)


def get_stated_unit(name: str, unit: str | None) -> str | None:
    """Return a column's `unit` without brackets, or else the unit in its `name`, or None."""
    text = re.sub(r"^[(\[](.*)[)\]]$", r"\1", (unit or "").strip()).strip()
    is_placeholder = not text.strip("-?.") or not text.isprintable()
    return split_name(name).unit or None if is_placeholder else text[:100]


def is_same_quantity(name: str, other_name: str) -> bool:
    """Whether two names differ only in case and in their units."""
    parts, other_parts = split_name(name), split_name(other_name)
    if parts.quantity.casefold() == other_parts.quantity.casefold() and (parts.suffix or other_parts.suffix):
        units = parts.unit or parts.suffix, other_parts.unit or other_parts.suffix
        return all(units) and find_prefix_exponent(*units) is not None
    return (parts.quantity if parts.unit else name).casefold() == (
        other_parts.quantity if other_parts.unit else other_name
    ).casefold()


def find_comparable_units(
    name: str, unit: str | None, other_name: str, other_unit: str | None
) -> tuple[str, str] | None:
    """Return the units of two columns that hold one signal, or None unless both are known."""
    unit, other_unit = get_stated_unit(name, unit), get_stated_unit(other_name, other_unit)
    if unit and other_unit:
        return unit, other_unit
    units = unit or split_name(name).suffix, other_unit or split_name(other_name).suffix
    bases = {parsed.base if (parsed := parse_unit(text)) else None for text in units}
    return units if None not in bases and (len(bases) == 1 or bases <= _TEMPERATURE_UNITS) else None


def find_prefix_exponent(unit: str, other_unit: str) -> int | None:
    """Return n such that 1 `unit` is 10 ** n `other_unit`, or None if they differ by more than a prefix."""
    parsed, other_parsed = parse_unit(unit), parse_unit(other_unit)
    if parsed and other_parsed:
        return parsed.exponent - other_parsed.exponent if parsed.base == other_parsed.base else None
    # A symbol that is not in the tables may still be the other one with a prefix, as in "mGy" and "Gy".
    for prefix, exponent in _PREFIX_EXPONENTS.items():
        for other_prefix, other_exponent in _PREFIX_EXPONENTS.items():
            if (
                unit.startswith(prefix)
                and other_unit.startswith(other_prefix)
                and (base := unit[len(prefix) :].casefold()) == other_unit[len(other_prefix) :].casefold()
                and (unit.casefold() == base or (base.isalpha() and len(base) > 1))
            ):
                return exponent - other_exponent
    return None


def _parse_symbol(symbol: str) -> Unit | None:
    candidates = [(symbol, 0, _UNPREFIXED_UNITS)] + [
        (symbol[len(prefix) :], exponent, _PREFIXED_UNITS)
        for prefix, exponent in _PREFIX_EXPONENTS.items()
        if symbol.startswith(prefix) or (len(prefix) > 1 and symbol.lower().startswith(prefix))
    ]
    for text, exponent, units in candidates:
        if text in units:
            return Unit(text, exponent)
    for text, exponent, units in candidates:
        for base, spellings in units.items():
            if text and re.fullmatch(f"{base}|{spellings}", text, re.IGNORECASE):
                return Unit(base, exponent)
    return None
