"""A command replaces only its own earlier output of the same kind, unless --force is given."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

import esngen
from esngen.cli.commands import reproduce
from esngen.common.errors import InputError
from esngen.online import blob
from esngen.papers.experiment import PlotPanel, ReproductionReport
from tests.cli.support import invoke_command
from tests.support.models import create_dense_model, rename_inputs

SAMPLES = Path(__file__).parents[1] / "samples/v1"
TRAIN = "train log.csv --inputs u --targets y1 --units 2 --refine none --effort low --jobs 1"
# Each command, by the file that it writes. "other.json" replaces "m.json" in a rerun.
COMMANDS = {
    "trained.json": f"{TRAIN} -o",
    "absorbed.json": "absorb m.json weights.bin -o",
    "plot.png": "score m.json log.csv --plot",
    "training.png": f"{TRAIN} -o new.json --plot",
    "predictions.csv": "predict m.json log.csv -o",
    "predictions.npy": "predict m.json log.csv -o",
    "report.html": "report m.json log.csv --no-cost -o",
    "task.csv": "task narma --rows 20 -o",
    "plots.svg": "reproduce steil --json --plot",
}


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    panels = [PlotPanel("title", "step", {"curve": [0, 1]})] * 2
    report = ReproductionReport(metric_name="NMSE", entries=[], findings=[], panels=panels)
    monkeypatch.setitem(reproduce._PAPERS, "steil", (lambda _: report, 1, 0))
    save_model("m.json", seed=0)
    Path("log.csv").write_text("u,y1,y2\n" + "".join(f"{i % 7 / 7},{i % 7},{i % 3}\n" for i in range(120)))


def save_model(path, seed, input_name="u"):
    model = rename_inputs(create_dense_model(2, seed=seed), [input_name])
    model.save(path)
    Path("weights.bin").write_bytes(blob.encode_blob(model, model.w_out.astype(int)))


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(command, message):
    before = read_all_files()
    with pytest.raises(InputError, match=f"{message}.*--force"):
        invoke_command(*command.split())
    assert read_all_files() == before


@pytest.mark.parametrize("output", COMMANDS)
def test_user_file_needs_force_and_own_output_does_not(output):
    command = f"{COMMANDS[output]} {output}"
    shutil.copy("log.csv", output)
    assert_refused(command, "did not write it")
    invoke_command(*command.split(), "--force")
    assert Path(output).read_bytes() != Path("log.csv").read_bytes()
    save_model("m.json", seed=1)
    invoke_command(*command.split(), *(["--seed", 1] if command.startswith("task") else []))


def test_output_of_another_kind_is_not_replaced():
    invoke_command("task", "narma", "--rows", 20, "-o", "task.csv")
    invoke_command("export", "m.json", "-o", ".")
    assert_refused("predict m.json log.csv -o task.csv", "did not write it")
    assert_refused(f"{TRAIN} -o m.esngen.json", "did not write it")
    assert_refused("task narma -o m.json", "did not write it")


def test_force_never_replaces_an_input():
    with pytest.raises(InputError, match="also an input"):
        invoke_command("predict", "m.json", "log.csv", "-o", "log.csv", "--force")


def test_log_with_the_columns_of_a_prediction_is_not_replaced():
    command = "predict m.json log.csv -o out.csv"
    text = invoke_command("predict", "m.json", "log.csv").stdout
    Path("out.csv").write_text(text)
    invoke_command(*command.split())  # the same bytes, so nothing is lost
    assert Path("out.csv").read_text() == text
    Path("out.csv").write_text(text.replace("1", "2").replace("y2", "y1", 1))
    assert_refused(command, "did not write it")


def test_empty_file_is_replaced():
    Path("out.csv").touch()
    invoke_command("predict", "m.json", "log.csv", "-o", "out.csv")


def test_python_save_and_export_take_force():
    model = esngen.load("m.json")
    with pytest.raises(InputError, match="force=True"):
        model.save("log.csv")
    model.save("log.csv", force=True)
    esngen.export(model, "out")
    other_model = rename_inputs(model, ["volt"])
    with pytest.raises(InputError, match="another model"):
        esngen.export(other_model, "out")
    assert '"volt"' in esngen.export(other_model, "out", force=True).read_text()


def test_edit_of_any_exported_file_is_detected():
    command = "export m.json -o out --format arduino --self-test --online bpdc"
    invoke_command(*command.replace("arduino", "cmake").split())
    invoke_command(*command.split())
    paths = [path for path in Path("out").rglob("*.*") if not path.name.endswith(".esngen.json")]
    assert len(paths) == 13
    for path in paths:
        content = path.read_bytes()
        if path.suffix == ".zip":
            with zipfile.ZipFile(path, "a") as archive:
                archive.writestr("m/notes.txt", "a note")
        else:
            path.write_bytes(content + b"/* a note */\n")
        assert_refused(command, f"{path} was edited")
        invoke_command(*command.split(), "--force")
        assert path.read_bytes() == content


def test_converted_line_endings_are_not_an_edit():
    header = esngen.export(esngen.load("m.json"), "out")
    header.write_bytes(header.read_bytes().replace(b"\n", b"\r\n"))
    esngen.export(create_dense_model(3), "out")
    assert sorted(path.name for path in Path("out").iterdir()) == ["model.esngen.json", "model.h"]


@pytest.mark.parametrize(
    ("first", "second", "input_name"),
    [
        ("my-model.json", "my_model.json", "u"),
        ("温度.json", "圧力.json", "u"),
        ("a/Motor.json", "b/motor.json", "u"),
        ("a/motor.json", "b/motor.json", "volt"),
    ],
)
def test_colliding_name_is_refused(first, second, input_name):
    save_model(first, seed=1)
    save_model(second, seed=2, input_name=input_name)
    invoke_command("export", first, "-o", "out")
    assert_refused(f"export {second} -o out", "belongs to another model")
    invoke_command("export", second, "-o", "out", "--force")


def test_retrained_model_replaces_its_header():
    invoke_command("export", "m.json", "-o", "out")
    save_model("m.json", seed=1, input_name="volt")
    invoke_command("export", "m.json", "-o", "out")
    assert '"volt"' in Path("out/m.h").read_text()
    save_model("version2.json", seed=2, input_name="volt")
    invoke_command("export", "version2.json", "--name", "m", "-o", "out")
    assert (
        json.loads(Path("out/m.esngen.json").read_text())["model"] == esngen.load("version2.json").to_dict()
    )


def test_version_1_header_is_replaced_and_kept_unless_visibly_edited():
    text, command = (SAMPLES / "learner.h").read_text(), "export m.json --name learner -o ."
    shutil.copy(SAMPLES / "learner.esngen.json", ".")
    for edited_text in (
        text + "/* note */\n",
        text.replace("UNITS 3", "UNITS 4"),
        text.replace("\n\n", " // x\n", 1),
    ):
        Path("learner.h").write_text(edited_text)
        assert_refused(command, "was edited")
    Path("learner.h").write_text(text)
    invoke_command(*command.split())
    invoke_command(*command.split())
    assert [path.read_text() for path in Path().glob("*.bak")] == [text]
    assert "UNITS 2" in Path("learner.h").read_text()


def test_header_without_a_manifest_is_kept():
    text = esngen.export(esngen.load("m.json"), "out").read_text()
    Path("out/model.esngen.json").unlink()
    esngen.export(create_dense_model(3), "out")
    assert Path("out/model.h.bak").read_text() == text


def test_earlier_header_that_shadows_a_system_header_is_renamed():
    Path("time.h").write_text("/* time.h. Generated by esngen; export again rather than edit it. */")
    invoke_command("export", "m.json", "--name", "time", "-o", ".")
    assert sorted(path.name for path in Path().glob("*.h*")) == ["model_time.h", "time.h.bak"]
