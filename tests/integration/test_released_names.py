"""Every name that the first release documented. Users' code depends on them, so none may be renamed."""

import inspect
import re
from dataclasses import replace
from pkgutil import resolve_name

import pytest
from typer.testing import CliRunner

import esngen
from esngen.cli.main import create_app
from esngen.train.config import TrainingConfig
from tests.support.models import create_dense_model

READER_FLAGS = "--inputs --sequence --missing --time --resample"
EVALUATION_FLAGS = f"{READER_FLAGS} --targets --label --skip"

# Each flag with its choices, and the choices of positional arguments.
COMMANDS = {
    "demo": "-o --output --json",
    "inspect": "--sequence --missing --time --json",
    "train": f"""-o --output {READER_FLAGS} --targets --forecast --label --label-from-names --units --washout
        --refine=lm|rtrl|rtrl-batch|ekf|bptt|none --activation=tanh|sigmoid|quadratic --feedback --no-feedback
        --output-leak --effort=low|normal|high --seed --jobs --epochs --rate --start
        --method=esn|esn-rtrl|esn-rtrl-batch|random-rtrl|bpdc|bpdc-all|aprl|aprl-all|aprl-batch|aprl-batch-all
        --target --max-cycles --max-flash --precision=fixed|float --optimize=speed|size --plot --json""",
    "predict": f"-o --output {READER_FLAGS}",
    "score": f"{EVALUATION_FLAGS} --online=bpdc|rls --rate --learn-on --plot --json",
    "report": f"-o --output {EVALUATION_FLAGS} --cost --no-cost",
    "export": """-o --output --target=generic|cortex-m0|cortex-m4|rv32|avr --precision=fixed|float
        --online=bpdc|rls --rate --optimize=speed|size --name --format=header|arduino|cmake
        --self-test --json""",
    "verify": f"--data --on=host|emulator --port {READER_FLAGS} --json",
    "cost": "--clock -O=0|1|2|3|s --json",
    "flash": """--board=uno|pico|microbit|stm32f4|hifive1 --port --emulate --build-only -o --output --dry-run
        --probe --drive --upload-baud --eeprom --timeout --json""",
    "boards": "--json",
    "absorb": "-o --output",
    "task": "name=narma|narma10|roessler|second-order|mackey-glass|tenth-order -o --output --rows --seed",
    "reproduce": "paper=erhan|steil --runs --default-runs --seed --plot --json",
}

# The positional parameters in order, then the keywords.
ESTIMATOR_PARAMETERS = ("units", "washout refine activation feedback effort random_state n_jobs")
SIGNATURES = {
    "esngen:fit": ("u y units seed", "labels forecast target precision optimize max_cycles max_flash"),
    "esngen:refine": ("model u y", ""),
    "esngen:load": ("path", ""),
    "esngen:export": ("model folder name target precision online rate optimize", "format self_test"),
    "esngen:from_reservoirpy": ("trained sample_inputs", "warmup"),
    "esngen:Channel": ("name low high offset scale whole", ""),
    "esngen:Model.from_weights": (
        "",
        "w_in w w_out bias out_bias activation input_range output_range leak w_fb output_leak linear",
    ),
    "esngen:Model.predict": ("self u", ""),
    "esngen:Model.classify": ("self u", ""),
    "esngen:Model.generate": ("self history steps", ""),
    "esngen:Model.save": ("self path", ""),
    "esngen:ESNRegressor": ESTIMATOR_PARAMETERS,
    "esngen:ESNClassifier": ESTIMATOR_PARAMETERS,
    "esngen.verify.host:run_header": ("header inputs", ""),
    "esngen.online.replay:replay": ("model inputs targets rule rate", ""),
    "esngen.data.selection:load_training": ("paths", "inputs targets sequence"),
}
TRAINING_SETTINGS = "units washout refine activation feedback output_leak effort seed jobs method epochs rate"
MODEL_ATTRIBUTES = """inputs outputs activation linear w_in w w_fb bias leak w_out out_bias output_leak x0 y0
    horizon classes held_back_rmse training"""
CHANNEL_ATTRIBUTES = "name low high offset scale whole"

FLOAT_FUNCTIONS = "init step"
FIXED_FUNCTIONS = f"{FLOAT_FUNCTIONS} step_q quantize quantize_int dequantize"
ONLINE_FUNCTIONS = "learn set_rate reset save load"


@pytest.mark.parametrize("command", COMMANDS)
def test_command_flags_and_choices(command):
    result = CliRunner().invoke(create_app(), [command, "--help"])
    assert result.exit_code == 0
    # The first column of each entry has its flags and choices.
    columns = re.findall(r"^  (\S.*?)(?:  |$)", result.stdout.partition("\n\n  ")[2], re.MULTILINE)
    entries = [set(re.findall(r"[\w-]+", column)) for column in columns]
    for specification in COMMANDS[command].split():
        assert any(set(re.split("[=|]", specification)) <= entry for entry in entries), specification


@pytest.mark.parametrize("path", SIGNATURES)
def test_function_parameters(path):
    if "ESN" in path:
        pytest.importorskip("sklearn")
    positional_names, keyword_names = (names.split() for names in SIGNATURES[path])
    signature = inspect.signature(resolve_name(path))
    assert list(signature.parameters)[: len(positional_names)] == positional_names
    assert set(keyword_names) <= set(signature.parameters)
    signature.bind_partial(*positional_names, **dict.fromkeys(keyword_names))


def test_training_settings():
    """`fit` and `refine` pass their other keywords to `TrainingConfig`."""
    assert set(TRAINING_SETTINGS.split()) <= set(inspect.signature(TrainingConfig).parameters)


def test_package_exports():
    names = {"Channel", "EsngenError", "Model", "export", "fit", "from_reservoirpy", "load", "refine"}
    assert names <= set(esngen.__all__)
    assert issubclass(esngen.EsngenError, Exception)


def test_estimator_names():
    pytest.importorskip("sklearn")
    assert set(resolve_name("esngen.interop.estimators:CHECKS_THAT_SHUFFLE_TIME")) == {
        "check_methods_sample_order_invariance",
        "check_methods_subset_invariance",
    }
    assert callable(esngen.ESNClassifier.predict_proba)


def test_model_attributes():
    model = create_dense_model(2)
    assert [name for name in MODEL_ATTRIBUTES.split() if not hasattr(model, name)] == []
    assert [name for name in CHANNEL_ATTRIBUTES.split() if not hasattr(model.inputs[0], name)] == []


@pytest.mark.parametrize(
    ("classes", "options", "functions", "macros"),
    [
        ((), {"precision": "float"}, FLOAT_FUNCTIONS, ""),
        ((), {"target": "cortex-m0"}, FIXED_FUNCTIONS, "PORTABLE"),
        ((), {"online": "rls"}, ONLINE_FUNCTIONS, "BLOB_BYTES"),
        (
            (),
            {"precision": "fixed", "online": "bpdc"},
            f"{ONLINE_FUNCTIONS} learn_q quantize_target set_rate_q",
            "NO_TARGET BLOB_BYTES",
        ),
        (("y1", "y2"), {"precision": "fixed"}, "class class_q class_name", ""),
        ((), {"self_test": True}, "selftest", ""),
    ],
)
def test_c_api(classes, options, functions, macros, tmp_path):
    model = create_dense_model(2, w_in=[[0.02], [-0.01]], input_range=(0, 31), output_range=(-64, 64))
    esngen.export(replace(model, classes=classes), tmp_path, "motor", **options)
    text = "".join(path.read_text() for path in tmp_path.glob("*.h"))
    code = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    assert {"state", *functions.split()} <= set(re.findall(r"\bmotor_(\w+)", code))
    assert {"INPUTS", "OUTPUTS", *macros.split()} <= set(re.findall(r"\bMOTOR_(\w+)", code))
