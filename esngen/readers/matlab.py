"""Reader for MATLAB MAT-files. `nested_data` finds the table in the variables."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from esngen.common.errors import InputError
from esngen.readers.log_limits import check_limit
from esngen.readers.matlab_validation import validate_mat_file
from esngen.readers.nested_data import create_log_from_tree
from esngen.readers.table import Log

_OBJECT_HINT = (
    "MATLAB objects (table, timetable, timeseries, datetime) cannot be read; "
    "export a table with writetable or writetimetable, or save numeric arrays"
)
_HDF5_NODE_COST = 100  # in cells; bounds the time spent on references, which may form cycles


def is_mat_file(path: Path, data: bytes) -> bool:
    """Version 4 has no signature. A .mat file from `save -ascii` is left to the text reader."""
    is_binary_mat = path.suffix.lower() == ".mat" and b"\0" in data[:256]
    has_header = data[124:128] in (b"\0\1IM", b"\1\0MI") or re.match(rb"MATLAB \d\.\d MAT-file", data)
    return bool(is_binary_mat or has_header or data.startswith(b"# Created by Octave"))


def read_mat_file(path: Path, data: bytes) -> Log:
    """Read the longest vectors and matrices, also from structs and cell arrays."""
    if data.startswith(b"#"):
        raise InputError(f"{path} is in Octave's text format; save it again with `save -v7`")
    loader = _MatLoader(path)
    variables = loader.load_hdf5(data) if data.startswith(b"MATLAB 7") else loader.load_classic(data)
    try:
        log = create_log_from_tree(path, variables, [_OBJECT_HINT] * loader.has_objects)
    except InputError:
        if not loader.has_objects:
            raise
        log = None
    if log is None or log.row_count == 1:
        hint = (
            _OBJECT_HINT
            if loader.has_objects
            else "save each signal as a real vector or a column of a matrix"
        )
        raise InputError(f"{path} has no real vectors or matrices; {hint}")
    return log


class _MatLoader:
    """Converts variables to dictionaries, lists, arrays and scalars. An unsupported value becomes []."""

    def __init__(self, path: Path) -> None:
        self._path, self._cell_count, self.has_objects = path, 0, False

    def load_classic(self, data: bytes) -> Any:
        from scipy.io import loadmat

        if b"\0" not in data[:4]:
            validate_mat_file(self._path, data)
        variables = loadmat(io.BytesIO(data))
        return {name: self._convert(value) for name, value in variables.items() if not name.startswith("__")}

    def load_hdf5(self, data: bytes) -> Any:
        import h5py

        with h5py.File(io.BytesIO(data)) as file:
            return self._convert_hdf5(file)

    def _convert(self, value: Any) -> Any:
        from scipy.io.matlab import MatlabOpaque

        self.has_objects |= isinstance(value, MatlabOpaque)
        if not isinstance(value, np.ndarray) or isinstance(value, MatlabOpaque) or not value.size:
            return []
        if names := value.dtype.names:
            items = [{name: self._convert(item[name]) for name in names} for item in value.ravel("F")]
            return _label_simulink_signals(items[0]) if len(items) == 1 else items
        if value.dtype == object:
            rows = [[self._convert(item) for item in row] for row in value.reshape(len(value), -1)]
            return rows if min(value.shape) > 1 else [item for row in rows for item in row]
        if value.dtype.kind == "c":
            return []
        return value.item() if value.size == 1 else value.squeeze()

    def _convert_hdf5(self, node: Any) -> Any:
        """Convert a group, which is a struct, or a dataset, whose axes are reversed."""
        import h5py

        matlab_class = node.attrs.get("MATLAB_class")
        self._cell_count += _HDF5_NODE_COST + getattr(node, "size", 0)
        check_limit(self._path, "cells", self._cell_count)
        self.has_objects |= "MATLAB_object_decode" in node.attrs
        if {"MATLAB_object_decode", "MATLAB_empty", "MATLAB_sparse"} & set(node.attrs):
            return []
        if isinstance(node, h5py.Group):
            # Other kinds of link may lead to other files.
            names = [name for name in node if isinstance(node.get(name, getlink=True), h5py.HardLink)]
            fields = {name: self._convert_hdf5(node[name]) for name in names if not name.startswith("#")}
            if fields and not any("MATLAB_class" in node[name].attrs for name in fields):  # a struct array
                return [dict(zip(fields, items, strict=True)) for items in zip(*fields.values(), strict=True)]
            return _label_simulink_signals(fields)
        if h5py.check_ref_dtype(node.dtype):
            return [self._convert_hdf5(node.file[reference]) for reference in node[()].ravel()]
        if node.external or node.is_virtual or node.dtype.kind not in "iuf":
            return []
        if matlab_class == b"char":
            return "".join(map(chr, node[()].ravel()))
        return self._convert(node[()].T)


def _label_simulink_signals(fields: dict[str, Any]) -> dict[str, Any]:
    """Replace the `signals` of Simulink's "structure with time" by one field for each."""
    signals = fields.get("signals")
    signals = signals if isinstance(signals, list) else [signals]
    if not signals or not all(isinstance(signal, dict) and "values" in signal for signal in signals):
        return fields
    labeled_fields = {"time": fields.get("time", [])}
    for number, signal in enumerate(signals, 1):
        label = signal.get("label")
        is_usable = isinstance(label, str) and label not in labeled_fields
        labeled_fields[label if is_usable else f"signal{number}"] = signal["values"]
    return labeled_fields
