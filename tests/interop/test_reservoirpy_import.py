"""Import of reservoirpy models, with reservoirpy itself as the reference."""

import copy

import numpy as np
import pandas as pd
import pytest

import esngen
from esngen.common.errors import ExportError, InputError
from esngen.quantize.format_selection import check_single_precision, choose_plan, run_single_precision
from esngen.quantize.integer_reference import run_plan
from esngen.render.manifest import Manifest
from esngen.verify.verification import verify_header
from tests.support.tools import require_programs

rpy = pytest.importorskip("reservoirpy")
nodes = pytest.importorskip("reservoirpy.nodes")
pytestmark = pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")

INPUTS = np.random.default_rng(0).uniform(0, 0.5, (600, 2))
TARGETS = np.column_stack(
    [np.roll(INPUTS[:, 0], 1) * INPUTS[:, 1] + 3, np.roll(INPUTS[:, 1], 2) - INPUTS[:, 0]]
)
TEST_INPUTS = np.random.default_rng(1).uniform(0, 0.5, (200, 2))
DENSE_OPTIONS = {"units": 12, "sr": 0.7, "input_connectivity": 1.0, "rc_connectivity": 0.5, "seed": 0}


def create_esn(**options):
    return rpy.ESN(**{**DENSE_OPTIONS, "ridge": 1e-3, **options})


def create_graph(edges):
    """Each edge is parent, delay and child, as in "u0x"."""
    nodes_by_name = {"u": nodes.Input(), "x": nodes.Reservoir(**DENSE_OPTIONS), "y": nodes.Ridge(1e-3)}
    return rpy.Model(
        list(nodes_by_name.values()),
        [(nodes_by_name[parent], int(delay), nodes_by_name[child]) for parent, delay, child in edges.split()],
    )


def run_from_zero_state(source, u):
    source = copy.deepcopy(source)
    source.reset()
    outputs = source.run(u)
    return outputs["readout"] if isinstance(outputs, dict) else outputs


SOURCE_FACTORIES = {
    "defaults": lambda: rpy.ESN(units=30, ridge=1e-4, seed=1),
    "operators": lambda: nodes.Reservoir(**DENSE_OPTIONS) >> nodes.Ridge(1e-3),
    "feedback": lambda: create_esn(feedback=True, input_scaling=0.3),
    "states then inputs": lambda: create_esn(input_to_readout=True, feedback=True, input_scaling=0.3),
    "inputs then states": lambda: create_graph("u0x u0y x0y"),
    "readout self-feedback": lambda: create_graph("u0x x0y y1y"),
    "reservoir activity returned": lambda: create_esn(return_reservoir_activity=True),
    "bias and lr per unit": lambda: create_esn(bias=np.linspace(-1, 1, 12), lr=np.linspace(0.1, 1, 12)),
    "scalar bias": lambda: create_esn(bias=0.5, fit_bias=False),
    "single precision": lambda: create_esn(dtype=np.float32),
    "sigmoid": lambda: create_esn(activation="sigmoid", lr=0.5),
    "identity": lambda: create_esn(activation="identity", input_scaling=20.0, lr=0.5),
    "relu": lambda: create_esn(activation="relu", input_scaling=20.0, lr=0.5, bias=1.0),
    "RLS": lambda: nodes.Reservoir(**DENSE_OPTIONS) >> nodes.RLS(),
    "LMS": lambda: nodes.Reservoir(**DENSE_OPTIONS) >> nodes.LMS(learning_rate=0.01),
}


@pytest.mark.parametrize("create_source", SOURCE_FACTORIES.values(), ids=SOURCE_FACTORIES)
def test_import_is_exact_on_new_inputs_and_preserves_source_state(create_source):
    source = create_source().fit(INPUTS, TARGETS)
    states = [node.state["out"].copy() for node in source.nodes]
    model = esngen.from_reservoirpy(source, INPUTS)
    np.testing.assert_allclose(
        model.predict(TEST_INPUTS), run_from_zero_state(source, TEST_INPUTS), atol=1e-9, rtol=0
    )
    assert any(state.any() for state in states)
    assert all(
        np.array_equal(node.state["out"], state) for node, state in zip(source.nodes, states, strict=True)
    )


def test_sample_inputs_accept_data_frames_and_recording_lists(tmp_path):
    source = create_esn().fit(INPUTS, TARGETS)
    esngen.from_reservoirpy(source, pd.DataFrame(INPUTS, columns=["a", "b"])).save(tmp_path / "model.json")
    assert esngen.load(tmp_path / "model.json").input_names == ["a", "b"]
    for sample_inputs in ([INPUTS[:50], INPUTS[50:]], INPUTS.reshape(3, 200, 2)):
        model = esngen.from_reservoirpy(source, sample_inputs)
        np.testing.assert_allclose(
            model.predict(TEST_INPUTS), run_from_zero_state(source, TEST_INPUTS), atol=1e-9
        )


def compute_export_nrmse(model, source, u, start_row=0):
    """Return the NRMSE against `source` of the bit-exact float and fixed-point references."""
    expected = run_from_zero_state(source, u)[start_row:]
    check_single_precision(model)
    outputs = run_single_precision(model, u), run_plan(choose_plan(model).plan, u)
    return [np.sqrt(np.mean((y[start_row:] - expected) ** 2)) / expected.std() for y in outputs]


@pytest.fixture(scope="module")
def series():
    return pytest.importorskip("reservoirpy.datasets").mackey_glass(1210, seed=0)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"units": 30, "lr": 0.5, "sr": 0.9, "seed": 0},
        {"units": 100, "lr": 0.3, "sr": 1.25, "seed": 1},
        {"units": 50, "lr": 0.3, "sr": 0.9, "input_scaling": 0.01, "seed": 1},
        *({"units": 10, "seed": seed} for seed in (10, 14, 19, 23, 32, 50, 65, 66, 72, 85, 89, 90, 97)),
    ],
    ids=str,
)
def test_exports_of_ill_conditioned_sources_are_within_tolerance(series, options):
    source = rpy.ESN(ridge=1e-8, **options).fit(series[:900], series[10:910], warmup=50)
    assert options["units"] > 10 or abs(source.reservoir.W).max() > 1e3
    model = esngen.from_reservoirpy(source, series[:900])
    assert (
        max(
            compute_export_nrmse(model, source, series)
            + compute_export_nrmse(model, source, series, start_row=100)
        )
        < 0.01
    )


@pytest.mark.parametrize("precision", ["float", "fixed"])
def test_imported_model_compiles_and_verifies(series, tmp_path, precision):
    require_programs("cc")
    source = rpy.ESN(units=30, lr=0.5, sr=0.9, ridge=1e-8, seed=0).fit(
        series[:900], series[10:910], warmup=50
    )
    header = esngen.export(esngen.from_reservoirpy(source, series), tmp_path, precision=precision)
    assert verify_header(header, Manifest.from_header(header), [series], "host").failures == []


def test_large_transient_rejects_fixed_point_unless_warmup_lets_it_saturate(tmp_path):
    # The readout amplifies the second unit's distance from its steady state by 1000.
    reservoir = nodes.Reservoir(
        W=np.zeros((2, 2)), Win=np.array([[1.0], [0]]), bias=np.array([0, 20.0]), lr=0.5
    )
    source = reservoir >> nodes.Ridge(Wout=np.array([[1], [1e3]]), bias=np.array([-1e3]))
    u = INPUTS[:, :1]
    source.run(u)
    with pytest.warns(UserWarning, match="fixed-point export will be rejected.*pass the warmup"):
        model = esngen.from_reservoirpy(source, u)
    with pytest.raises(ExportError, match="16-bit output"):
        esngen.export(model, tmp_path, precision="fixed")
    np.testing.assert_allclose(model.predict(u), run_from_zero_state(source, u), atol=1e-9)
    assert (
        max(compute_export_nrmse(esngen.from_reservoirpy(source, u, warmup=30), source, u, start_row=30))
        < 0.01
    )


@pytest.mark.parametrize(
    ("create_source", "message"),
    [
        (
            lambda: nodes.IPReservoir(**DENSE_OPTIONS, epochs=1, name="x") >> nodes.Ridge(1e-3, name="y"),
            "has IPReservoir, Ridge",
        ),
        (lambda: nodes.ES2N(12, seed=0) >> nodes.Ridge(1e-3), "has ES2N, Ridge"),
        (
            lambda: nodes.Reservoir(**DENSE_OPTIONS) >> nodes.Reservoir(**DENSE_OPTIONS) >> nodes.Ridge(1e-3),
            "Reservoir, Reservoir",
        ),
        (lambda: create_esn(activation="softplus"), "'softplus' cannot be imported"),
        (lambda: create_esn(lr=1.2), "lr must be"),
        (lambda: create_graph("u0x x0y y2x"), "delayed connection"),
        (lambda: create_esn(units=60, sr=4.0, input_scaling=0.1), "differs from reservoirpy.*chaotic"),
    ],
)
def test_unsupported_models_are_rejected(create_source, message):
    source = create_source().fit(INPUTS, TARGETS)
    with pytest.raises(InputError, match=message):
        esngen.from_reservoirpy(source, INPUTS)


def test_invalid_arguments_are_rejected():
    for source, message in (
        (create_esn(), "not been trained"),
        (nodes.Reservoir(5), "not Reservoir"),
        (None, "not NoneType"),
    ):
        with pytest.raises(InputError, match=message):
            esngen.from_reservoirpy(source, INPUTS)
    for sample_inputs in (INPUTS[:, 0], INPUTS[:1], INPUTS * np.nan):
        with pytest.raises(InputError, match=r"shape \(rows, 2\)"):
            esngen.from_reservoirpy(create_esn().fit(INPUTS, TARGETS), sample_inputs)


def test_source_with_modified_step_is_rejected():
    source = create_esn().fit(INPUTS, TARGETS)
    source.readout._step = lambda state, x: {"out": 1.01 * (x @ source.readout.Wout) + source.readout.bias}
    with pytest.raises(InputError, match="differs from reservoirpy"):
        esngen.from_reservoirpy(source, INPUTS)
