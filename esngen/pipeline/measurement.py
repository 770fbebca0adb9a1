"""Measures a model's step function without keeping its export."""

import tempfile
from pathlib import Path

from esngen.measure.resources import FunctionProfile, get_default_optimization_level, measure_function
from esngen.model.model import Model
from esngen.pipeline.export import write_export
from esngen.render.config import ExportConfig
from esngen.render.manifest import Manifest


def get_step_function(config: ExportConfig) -> str:
    """Return the name, without its prefix, of the step function that needs no conversion."""
    return "step_q" if config.precision == "fixed" else "step"


def measure_model(model: Model, config: ExportConfig) -> tuple[FunctionProfile, Manifest]:
    """Return what `esngen cost` would report for the step function of this export, and its manifest."""
    with tempfile.TemporaryDirectory() as directory:
        header = write_export(model, Path(directory), config).header
        manifest = Manifest.from_header(header)
        flags = [f"-O{get_default_optimization_level(manifest)}"]
        return measure_function(header, manifest, get_step_function(config), flags), manifest
