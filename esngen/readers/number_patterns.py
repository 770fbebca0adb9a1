"""Regular expressions for numbers with a decimal point or comma, and optional thousands separators."""

# A thousands separator is unambiguous if it cannot be a decimal mark, or if a decimal mark follows it.
GROUPED_NUMBER_PATTERN = (
    r"[1-9]\d{0,2}(?:(?:,\d{3})+\.\d+|(?:\.\d{3})+,\d+|(?:['\u00a0\u202f]\d{3})+(?:[.,]\d+)?)"
)
HEXADECIMAL_PATTERN = r"0[xX][0-9a-fA-F]+"
NUMBER_PATTERN = (
    rf"[-+\u2212]?(?:{HEXADECIMAL_PATTERN}|{GROUPED_NUMBER_PATTERN}"
    r"|(?:\d+(?:[.,]\d+|\.)?|[.,]\d+)(?:[eE][-+]?\d+)?)"
)
THOUSANDS_SEPARATOR_HINT = (
    "may have a thousands separator; save the file with decimal points and no such separators"
)


def build_ambiguous_number_pattern(separators: str) -> str:
    """Match numbers such as 1,234, where one of `separators` is a decimal mark or a thousands separator."""
    return rf"^[-+]?[1-9]\d{{0,2}}[{separators}]\d{{3}}$"
