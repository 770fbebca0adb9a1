"""Detection of a number that was cut where a capture started or stopped, by comparison with other rows."""

import re

import numpy as np

REFERENCE_ROW_COUNT = 100  # rows that the first or the last row is compared with
_MIN_REFERENCE_COUNT = 5
_DECIMAL_PATTERN = re.compile(r"[-+]?(\d*)([.,]\d*)?")


def is_end_truncated(cell: str, previous_cells: list[str]) -> bool:
    """Detect a cell that ends where a digit is expected, or lacks digits that all previous cells have."""
    if not previous_cells or "" in previous_cells:
        return False
    if all(re.fullmatch("0x[0-9a-fA-F]+", previous) for previous in previous_cells):
        return len({*map(len, previous_cells)}) == 1 and len(cell) < len(previous_cells[0])
    if not re.fullmatch(r"[-+]?[\d.,]*([eE][-+]?\d?)?", cell):
        return False
    if not cell[-1:].isdigit():
        return all(previous[-1] != cell[-1:] for previous in previous_cells)
    *fraction_lengths, last_length = (len(re.sub(r"^[-+]?\d*", "", text)) for text in (*previous_cells, cell))
    has_fixed_precision = len(fraction_lengths) >= _MIN_REFERENCE_COUNT and len(set(fraction_lengths)) == 1
    if has_fixed_precision and last_length < fraction_lengths[0]:
        return True
    return last_length == 0 and _lacks_integer_digits(cell, previous_cells[::-1])


def is_start_truncated(cell: str, following_cells: list[str]) -> bool:
    """Detect the tail of a number, such as "78" or ".78" above 4.81 and 5.93, or "12" above 1022 and 1032."""
    if len(following_cells) < _MIN_REFERENCE_COUNT or not re.fullmatch(r"\d*[.,]?\d+", cell):
        return False
    matches = [_DECIMAL_PATTERN.fullmatch(text) for text in following_cells]
    fraction_lengths = {len(match[2] or "") if match and match[1] else 0 for match in matches}
    if (
        len(fraction_lengths) == 1
        and len(cell) <= min(fraction_lengths)
        and not re.match(r"0$|\d+[.,]", cell)
    ):
        return True
    return _lacks_integer_digits(cell, following_cells)


def _lacks_integer_digits(cell: str, neighbor_cells: list[str]) -> bool:
    """`neighbor_cells` starts with the nearest. A zero, or a value that follows their trend, is whole."""
    matches = [_DECIMAL_PATTERN.fullmatch(text) for text in (cell, *neighbor_cells)]
    magnitudes = np.array([float(match[1]) for match in matches if match and match[1]])
    if len(magnitudes) < len(matches) or len(neighbor_cells) < _MIN_REFERENCE_COUNT or not magnitudes[0]:
        return False
    with np.errstate(invalid="ignore"):  # over 308 digits
        steps = np.abs(np.diff(magnitudes))
    is_shorter = len(cell) < min(map(len, neighbor_cells)) and 2 * magnitudes[0] < magnitudes[1:].min()
    return bool(is_shorter and steps[0] > 4 * np.median(steps[1:]) + 1)
