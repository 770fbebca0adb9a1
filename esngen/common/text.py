"""Formatting of user-supplied text and counts for messages."""

from collections.abc import Sequence


def escape_control_characters(text: str) -> str:
    """Return `text` on one line, without characters that a terminal interprets or that XML forbids."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def quote(text: str) -> str:
    """Return `text` quoted, escaped and truncated to 50 characters."""
    return repr(text if len(text) <= 50 else text[:47] + "...")


def format_count(count: int, noun: str) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_truncated_list(items: Sequence[str]) -> str:
    """Join the first three items with commas, and append an ellipsis if there are more."""
    return ", ".join(items[:3]) + (", ..." if len(items) > 3 else "")
