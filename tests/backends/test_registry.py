"""Every name in a target's record resolves, and backends decline what they cannot compile."""

import dataclasses
import pkgutil
import sys

import pytest

from esngen.backends.dispatch import get_candidate_formats, load_backends, select_kernel
from esngen.backends.registry import TARGETS
from esngen.ir.lowering import lower_float_network, lower_plan
from esngen.measure.cycle_models import CYCLE_MODELS
from esngen.measure.resources import PROFILERS
from esngen.quantize.plan import FORMATS
from esngen.quantize.quantizer import build_plan
from esngen.render.environment import create_environment
from esngen.verify.unicorn_runner import UNICORN_CPUS, UnicornRunner
from esngen.verify.verification import EMULATED_RUNNERS
from tests.support.models import create_dense_model
from tests.support.tools import run_command

BACKEND_NAMES = sorted(
    {name for target in TARGETS.values() for name in target.backends + target.size_backends}
)


class UnknownOperation:
    pass


@pytest.fixture(scope="module")
def programs():
    model = create_dense_model(3, leak=0.5, output_leak=0.5)
    fixed = [lower_plan(build_plan(model, FORMATS[name])) for name in ("narrow", "wide")]
    return [*fixed, lower_float_network(model.to_network_arrays(single_precision=True))]


def append_unknown_operation(layer):
    last_row = dataclasses.replace(layer.rows[-1], epilogue=(*layer.rows[-1].epilogue, UnknownOperation()))
    return dataclasses.replace(layer, rows=(*layer.rows[:-1], last_row))


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_toolchain_and_format_names_resolve(target):
    toolchain = target.toolchain
    runner_type = pkgutil.resolve_name(EMULATED_RUNNERS[toolchain.emulator])
    assert runner_type is not UnicornRunner or toolchain.core in UNICORN_CPUS
    assert toolchain.emulator in PROFILERS
    assert toolchain.cycle_model is None or toolchain.cycle_model in CYCLE_MODELS
    assert {name for name, _ in get_candidate_formats(target, create_dense_model(2))} <= FORMATS.keys()


@pytest.mark.parametrize("backend_name", BACKEND_NAMES)
def test_backend_and_template_names_resolve(backend_name, programs):
    (backend,) = load_backends([backend_name])
    (kernel,) = filter(None, map(backend.select_instructions, programs))
    environment = create_environment()
    context = {"prefix": "net", "macro_prefix": "NET", "step": {"kernel": kernel}}
    macros = environment.get_template(kernel.template).make_module(context)
    assert macros.emit_condition()
    assert "net_kernel(" in macros.define_kernel(kernel) and "net_kernel(" in macros.emit_call(kernel, "out")
    assert kernel.online_template is None or environment.get_template(kernel.online_template)


@pytest.mark.parametrize("backend_name", BACKEND_NAMES)
def test_an_unknown_operation_leaves_its_layer_to_portable_c(backend_name, programs):
    (backend,) = load_backends([backend_name])
    (program,) = filter(backend.select_instructions, programs)

    def select_instructions(**changes):
        return backend.select_instructions(dataclasses.replace(program, **changes))

    assert select_instructions().includes_readout
    assert not select_instructions(readout=append_unknown_operation(program.readout)).includes_readout
    assert select_instructions(units=append_unknown_operation(program.units)) is None
    assert select_instructions(input_ops=((UnknownOperation(),),)) is None


@pytest.mark.parametrize("optimize_for_size", [False, True])
def test_only_avr_has_a_kernel_for_the_small_table(optimize_for_size):
    program = lower_plan(build_plan(create_dense_model(3), FORMATS["narrow, small table"]))
    target_names = [
        name
        for name, target in TARGETS.items()
        if select_kernel(target, program, optimize_for_size=optimize_for_size)
    ]
    assert target_names == ["avr"]


def test_importing_the_registry_does_not_import_numpy():
    code = "import sys, esngen.backends.registry; print('numpy' in sys.modules)"
    assert run_command(sys.executable, "-c", code).strip() == "False"
