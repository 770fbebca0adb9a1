"""Reads untrusted JSON files that have a format name and a version."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from esngen.common.errors import InputError
from esngen.common.file_io import read_limited_bytes
from esngen.common.size_limits import JsonLimits


def read_json(path: Path, format_name: str, limits: JsonLimits) -> Any:
    """Parse `path`, or raise InputError. `format_name` is used in the messages."""
    data = read_limited_bytes(path, limits.max_bytes)
    # A parsed value can take 30 times its size in the file, so the values are counted first.
    if sum(map(data.count, b",[{")) > limits.max_value_count:
        raise InputError(
            f"{path} has more than the {limits.max_value_count:,} values that an {format_name} file can hold"
        )
    try:
        return json.loads(data, object_pairs_hook=_reject_duplicate_keys)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is corrupt, or is not an {format_name} file: {error}") from None


def validate_version(document: Any, format_name: str, min_version: int, max_version: int) -> int:
    """Return the document's version. Raises InputError for another format or a version outside the range."""
    if not isinstance(document, dict) or document.get("format") != format_name:
        raise InputError(f"not an {format_name} file")
    version = document.get("version")
    supported = f"version {min_version}" + (f" to {max_version}" if max_version > min_version else "")
    if type(version) is not int or version < min_version:
        raise InputError(
            f"the {format_name} is corrupt: its version is {version!r:.20}; expected {supported}"
        )
    if version > max_version:
        raise InputError(
            f"{format_name} format version {version} is unknown to this esngen, "
            f"which reads {supported}; upgrade esngen"
        )
    return version


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A version-control merge can leave two values for one key, and neither is known to be correct."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        duplicate, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {duplicate!r:.50} occurs more than once")
    return fields
