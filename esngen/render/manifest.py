"""The manifest: the JSON file beside a header that records its model, options and integer plan."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from esngen.common.errors import InputError, RangeAnalysisError
from esngen.common.file_io import check_file_size
from esngen.common.size_limits import MANIFEST_FILE_LIMITS, MAX_HEADER_BYTES
from esngen.common.versioned_json import read_json, validate_version
from esngen.model.model import Model
from esngen.online.guard import NO_GUARD, GuardConfig, build_guard_config
from esngen.quantize.plan import IntegerPlan
from esngen.quantize.plan_serialization import (
    deserialize_guard,
    deserialize_plan,
    serialize_guard,
    serialize_plan,
)
from esngen.render.config import ExportConfig
from esngen.render.manifest_v1 import derive_version_1_plan

FORMAT, FORMAT_VERSION = "esngen manifest", 2


@dataclass(frozen=True)
class Manifest:
    """Everything that `verify`, `cost` and `flash` need to know about a header."""

    model: Model
    config: ExportConfig
    format_name: str | None  # the name of the fixed-point format; None for float
    plan: IntegerPlan | None  # None for float
    code_digest: str  # SHA-256 of the header without comments and whitespace
    version: int = FORMAT_VERSION  # of the loaded file; a version 1 header lacks the later functions
    source: dict[str, str] | None = None  # identifies the model's name and file; see `describe_source`
    # Of learning in float; a plan stores its own. None selects the guard that an export of `model` has.
    learning_guard: GuardConfig | None = None

    def __post_init__(self) -> None:
        if self.learning_guard is None:
            guard = build_guard_config(self.model) if self.config.online and not self.plan else NO_GUARD
            object.__setattr__(self, "learning_guard", guard)

    def to_json(self) -> str:
        document = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "options": _serialize_config(self.config),
            "arithmetic": self.format_name,
            "code_digest": self.code_digest,
            "source": self.source,
            "model": self.model.to_dict(),
            "plan": self.plan and serialize_plan(self.plan),
            "learning_guard": self.learning_guard and serialize_guard(self.learning_guard),
        }
        return json.dumps(document) + "\n"

    @classmethod
    def from_header(cls, header: Path) -> Self:
        """Load and validate the manifest beside `header`. Raises InputError."""
        if not (os.access(header, os.R_OK) and header.is_file() and header.suffix == ".h"):
            raise InputError(f"{header} is not a header file; give the NAME.h that 'esngen export' wrote")
        check_file_size(header, header.stat().st_size, MAX_HEADER_BYTES)
        path = get_manifest_path(header)
        if not os.access(path, os.F_OK):
            raise InputError(f"{path} is missing; keep it beside the header, or export again")
        document = read_json(path, FORMAT, MANIFEST_FILE_LIMITS)
        try:
            return cls._from_document(document)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (KeyError, TypeError, ValueError, OverflowError, RangeAnalysisError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{path} is corrupt ({reason}); export again") from None

    @classmethod
    def _from_document(cls, document: Any) -> Self:
        version = validate_version(document, FORMAT, 1, FORMAT_VERSION)
        model, config = Model.from_dict(document["model"]), _deserialize_config(document["options"])
        format_name, code_digest = document["arithmetic"], document["code_digest"]
        if not isinstance(code_digest, str):
            raise TypeError("'code_digest' must be a string")
        if not (format_name is None or (isinstance(format_name, str) and format_name.isprintable())):
            raise TypeError("'arithmetic' must be null or the name of a fixed-point format")
        if (format_name is None) != (config.precision == "float"):
            raise InputError("'precision' and 'arithmetic' disagree")
        source = document.get("source")
        if not (source is None or (isinstance(source, dict) and set(map(type, source.values())) <= {str})):
            raise TypeError("'source' must be null or an object of strings")
        if format_name is None:
            guard = deserialize_guard(
                document.get("learning_guard"), len(model.network_inputs) + len(model.outputs)
            )
            return cls(model, config, None, None, code_digest, version, source=source, learning_guard=guard)
        if version == 1:
            document["plan"] = derive_version_1_plan(model, format_name, bool(config.online), config.rate)
        plan = deserialize_plan(document["plan"], model)
        if (plan.learning is None) != (config.online is None):
            raise InputError("'online' and the plan's 'learning' disagree")
        return cls(model, config, format_name, plan, code_digest, version, source=source)


def get_manifest_path(header: Path) -> Path:
    return header.with_suffix(".esngen.json")


def _serialize_config(config: ExportConfig) -> dict[str, Any]:
    return {
        "name": config.name,
        "target": config.target,
        "precision": config.precision,
        "online": config.online,
        "rate": config.rate,
        "optimize": config.optimize,
    }


def _deserialize_config(document: Any) -> ExportConfig:
    config = ExportConfig(
        name=document["name"],
        target=document["target"],
        precision=document["precision"],
        online=document.get("online"),
        rate=document.get("rate"),
        optimize=document.get("optimize", "speed"),
    )
    if unknown_keys := document.keys() - _serialize_config(config).keys():
        raise ValueError(f"the option {min(unknown_keys)!r:.50} is unknown")
    return config
