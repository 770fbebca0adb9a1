"""Train a tiny recurrent network on a sensor log and export it as a verified C header."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from esngen.common.errors import EsngenError
    from esngen.interop.estimators import ESNClassifier as ESNClassifier
    from esngen.interop.estimators import ESNRegressor as ESNRegressor
    from esngen.interop.reservoirpy_import import from_reservoirpy
    from esngen.model.channel import Channel
    from esngen.model.model import Model, load
    from esngen.pipeline.export import export
    from esngen.pipeline.scoring import score
    from esngen.pipeline.training import fit, refine

__all__ = ["Channel", "EsngenError", "Model", "export", "fit", "from_reservoirpy", "load", "refine", "score"]

# Imported on first use, so that `esngen --help` does not wait for NumPy and numba.
_DEFINING_MODULES = {
    "Channel": "model.channel",
    "ESNClassifier": "interop.estimators",
    "ESNRegressor": "interop.estimators",
    "EsngenError": "common.errors",
    "Model": "model.model",
    "export": "pipeline.export",
    "fit": "pipeline.training",
    "from_reservoirpy": "interop.reservoirpy_import",
    "load": "model.model",
    "refine": "pipeline.training",
    "score": "pipeline.scoring",
}


def __getattr__(name: str) -> Any:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module 'esngen' has no attribute {name!r}")
    return getattr(import_module(f"esngen.{_DEFINING_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
