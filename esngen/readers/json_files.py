"""Reader for JSON and JSON Lines. `nested_data` finds the table in the parsed values."""

import json
import re
from pathlib import Path
from typing import Any

from esngen.common.errors import InputError
from esngen.common.text import format_count, format_truncated_list, quote
from esngen.readers.field_grid import get_ascii_head
from esngen.readers.log_limits import check_limit
from esngen.readers.nested_data import create_log_from_tree
from esngen.readers.table import Log

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_DOCUMENT_START = re.compile(r'\s*(\{\s*"|\[\s*[{\[])')
# An object or a list of numbers on one line, optionally after the timestamp of a serial monitor.
_RECORD_LINE = re.compile(
    r"\s*(?:\[?(?P<time>\d[-\d:.TZ+ ]*\d)Z?[\]:>\s-]*(?=\{))?"
    r'(?P<value>\{\s*".*\}|\[[^\[\]]*,[^\[\]]*\])[\s,]*'
)
_SEPARATORS = re.compile(r"[\s,]*")


def is_json(path: Path, data: bytes) -> bool:
    """Detect JSON under any suffix, but not a table below one line of JSON metadata."""
    lines = get_ascii_head(data).strip().split("\n")
    starts_document = _DOCUMENT_START.match("".join(lines[:3])) and not (
        len(lines) > 2 and _RECORD_LINE.fullmatch(lines[0]) and not _DOCUMENT_START.match(lines[1])
    )
    return path.suffix.lower() in _SUFFIXES or bool(starts_document) or _has_record_majority(lines)


def read_json(path: Path, data: bytes) -> Log:
    """Read one JSON document, or a sequence of them, which are the records of a list."""
    check_limit(path, "cells", data.count(b","))
    check_limit(path, "cells", data.count(b"{") + data.count(b"["))
    text, diagnostics = data.decode(json.detect_encoding(data), "replace").rstrip("\0"), list[str]()
    try:
        values = _parse_documents(text)
    except json.JSONDecodeError as error:
        check_limit(path, "rows", text.count("\n"))
        lines = text.splitlines()
        if _has_record_majority(lines) and (values := _parse_lines(lines, diagnostics)):
            return create_log_from_tree(path, values, diagnostics)
        cause = "it is truncated" if error.pos >= len(text.rstrip()) else error.msg.removesuffix(" at")
        raise InputError(
            f"{path}, line {error.lineno}, character {error.colno}: invalid JSON ({cause}); "
            "correct it or export it again"
        ) from None
    log = create_log_from_tree(path, values[0] if len(values) == 1 else values, diagnostics)
    if log.row_count == 1:
        names = format_truncated_list([quote(column.name) for column in log.columns])
        raise InputError(
            f"{path} has only single values ({names}); a log needs a list with one per time step"
        )
    return log


def _has_record_majority(lines: list[str]) -> bool:
    """Whether the lines are JSON Lines. The rows inside an indented document do not count."""
    sample = [line for line in lines[:200] if line.strip()]
    return 2 * sum(not line[0].isspace() and bool(_RECORD_LINE.fullmatch(line)) for line in sample) > len(
        sample
    )


def _parse_documents(text: str) -> list[Any]:
    decoder, values, position = json.JSONDecoder(), [], 0
    while (separators := _SEPARATORS.match(text, position)) and separators.end() < len(text):
        value, position = decoder.raw_decode(text, separators.end())
        values.append(value)
    return values


def _parse_lines(lines: list[str], diagnostics: list[str]) -> list[Any]:
    """Parse the lines that are records, and report the others. Return nothing if most lines are invalid."""
    records, skipped_lines = [], []
    for line_number, line in enumerate(lines, 1):
        match = _RECORD_LINE.fullmatch(line)
        try:
            record = json.loads(match["value"] if match else "")
            records.append({"time": match["time"], **record} if match and match["time"] else record)
        except json.JSONDecodeError:
            if line.strip():
                skipped_lines.append(f"line {line_number} {quote(line)}")
    if skipped_lines:
        count_text = format_count(len(skipped_lines), "line")
        diagnostics.append(
            f"skipped {count_text} without a JSON record: {format_truncated_list(skipped_lines)}"
        )
    return records if len(records) > len(skipped_lines) else []
