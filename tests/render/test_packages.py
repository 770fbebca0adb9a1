"""The self-test, and the Arduino and CMake packages, built with arduino-builder and CMake."""

import json
import os
import re
import subprocess
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest

import esngen
from esngen.common.errors import InputError
from esngen.deploy import emulators
from esngen.deploy.serial.protocol import open_port
from esngen.render.manifest import Manifest
from esngen.render.selftest import render_selftest
from esngen.verify.host import HostRunner
from tests.support.boards import require_emulator
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model, create_random_model
from tests.support.tools import STRICT_FLAGS, require_programs, run_command

MAIN = '#include "net_selftest.h"\nint main(void) { return net_selftest(); }\n'
ARDUINO_BUILDER = [
    *("arduino-builder", "-compile", "-fqbn", "arduino:avr:uno", "-tools", "/usr/bin", "-warnings", "all"),
    *("-hardware", "/usr/share/arduino/hardware", "-hardware", "/usr/share/arduino-builder"),
    "-prefs=compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__",  # Debian's avr-gcc lacks it
]


def run_self_test(directory, *compiler):
    (directory / "main.c").write_text(MAIN)
    run_command(*compiler, *STRICT_FLAGS, "main.c", "-o", "main", cwd=directory)
    return subprocess.run(directory / "main").returncode


def read_files(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("seed", range(12))
def test_the_self_test_passes_on_any_model(seed, tmp_path):
    """Also with fused multiply-adds, if the host has them."""
    format_name = ["narrow", None, "wide", None][seed % 4]
    online = [None, "bpdc", "bpdc" if format_name else "rls"][seed % 3]
    _, manifest = export_in_format(
        create_random_model(seed, (1, 3, 10)), tmp_path, "generic", format_name, online=online
    )
    (tmp_path / "net_selftest.h").write_text(render_selftest(manifest))
    assert run_self_test(tmp_path, "gcc", "-std=c99") == 0
    assert run_self_test(tmp_path, "g++", "-x", "c++", "-O2", "-march=native", "-ffp-contract=fast") == 0


@pytest.mark.parametrize("precision", ["fixed", "float"])
@pytest.mark.parametrize(("overrides", "sample"), [({"out_bias": [0.5, 0.51]}, 1), ({"rate": 0.2}, 2)])
def test_the_self_test_detects_a_modified_header(precision, overrides, sample, tmp_path):
    def export_variant(directory, out_bias=(0.5, 0.5), rate=0.1):
        model = create_dense_model(out_bias=out_bias)
        return esngen.export(
            model, directory, "net", precision=precision, online="bpdc", rate=rate, self_test=True
        )

    export_variant(tmp_path).write_text(export_variant(tmp_path / "other", **overrides).read_text())
    assert run_self_test(tmp_path, "gcc") == sample


def test_an_existing_self_test_or_package_is_regenerated(esngen_cli, tmp_path):
    create_dense_model(3).save(tmp_path / "net.json")
    esngen_cli("export", "net.json", "--self-test", "--format", "arduino", "-o", ".")
    header = esngen.export(create_dense_model(4), tmp_path, "net")
    assert run_self_test(tmp_path, "gcc") == 0
    assert zipfile.Path(tmp_path / "net.zip", "net/src/net.h").read_text() == header.read_text()


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The header of an export for Arduino. Its zip is unpacked into `libraries`, as the IDE does."""
    directory = tmp_path_factory.mktemp("arduino")
    header = esngen.export(create_dense_model(), directory, "net", "avr", online="bpdc", format="arduino")
    with zipfile.ZipFile(directory / "net.zip") as archive:
        archive.extractall(directory / "libraries")
    return header


@contextmanager
def run_sketch_on_uno(header, example):
    """Yield a function that opens the port, which resets the board."""
    require_programs("arduino-builder")
    require_emulator("uno")
    libraries, build = header.parent / "libraries", header.parent / example
    build.mkdir()
    sketch = libraries / "net/examples" / example / f"{example}.ino"
    command = [*ARDUINO_BUILDER, "-libraries", libraries, "-build-path", build, sketch]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert not re.search(rf"{libraries}.*warning", result.stderr), result.stderr

    @contextmanager
    def connect():
        with open_port(port) as connection:
            connection.timeout = 0.5
            connection.readlines()  # pyserial flushes as it opens, so this banner may be truncated
            connection.timeout = 30
            os.close(os.open(port, os.O_RDONLY | os.O_NOCTTY))
            yield connection, connection.readline().decode().strip()

    with emulators.run_emulator(emulators.build_uno_launcher(build / f"{example}.ino.hex", build)) as port:
        yield connect


def exchange_samples(connection, rows):
    outputs = []
    for row in rows:
        connection.write(",".join(f"{value:.4f}" for value in row).encode() + b"\r\n")
        outputs.append([float(cell) for cell in connection.readline().split(b",")])
    return np.array(outputs)


def test_the_library_is_valid_and_the_zip_matches_the_directory(library):
    files = read_files(library.parent / "net")
    assert files == read_files(library.parent / "libraries/net")
    assert files["src/net.h"] == library.read_bytes()
    properties = dict(re.findall(r"^(\w+)=(.*)$", files["library.properties"].decode(), re.MULTILINE))
    assert set(properties) >= {"name", "version", "author", "maintainer", "sentence", "paragraph", "url"}
    platformio_manifest = json.loads(files["library.json"])
    assert (platformio_manifest["name"], platformio_manifest["version"]) == (
        properties["name"],
        properties["version"],
    )


def test_the_self_test_sketch(library):
    with run_sketch_on_uno(library, "SelfTest") as connect, connect() as (_, banner):
        assert banner == "self-test passed"


def test_the_inference_sketch(library):
    inputs, host = np.sin(np.arange(20))[:, None].round(4), HostRunner(library, Manifest.from_header(library))
    host.init()
    with run_sketch_on_uno(library, "Inference") as connect, connect() as (connection, _):
        assert exchange_samples(connection, inputs) == pytest.approx(host.step(inputs), abs=1e-3)
        connection.write(b"text\n")
        assert connection.readline() == b"too few numbers\r\n"
        connection.write(b"1." + b"0" * 80 + b"e-9\n")  # would parse as 1 if truncated
        assert connection.readline() == b"line too long\r\n"


def test_the_learning_sketch_restores_its_weights_after_a_reset(library):
    inputs, host = np.sin(np.arange(40))[:, None].round(4), HostRunner(library, Manifest.from_header(library))
    host.init()
    untrained = host.step(inputs)
    targets = (untrained + 1).astype(float).round(4)
    host.init()
    online_outputs = host.learn(inputs, targets)
    host.reset()
    adapted_outputs = host.step(inputs)
    assert np.mean(adapted_outputs - untrained) > 0.5
    with run_sketch_on_uno(library, "Learning") as connect:
        with connect() as (connection, banner):
            assert banner == "ready"
            assert exchange_samples(connection, np.hstack([inputs, targets])) == pytest.approx(
                online_outputs, abs=1e-3
            )
            connection.write(b"save\n")
            assert connection.readline() == b"saved\r\n"
        with connect() as (connection, banner):
            assert banner == "ready, with learned weights"
            assert exchange_samples(connection, inputs) == pytest.approx(adapted_outputs, abs=1e-3)


def test_a_cmake_project_links_two_packages(esngen_cli, tmp_path):
    require_programs("cmake", "make", "cc")
    create_dense_model().save(tmp_path / "net.json")
    esngen_cli("export", "net.json", "--format", "cmake", "-o", "my models")
    esngen.export(create_dense_model(3), tmp_path / "my models", "test", precision="fixed", format="cmake")
    (tmp_path / "main.c").write_text(
        '#include "test_selftest.h"\n' + MAIN.replace("();", "() + test_selftest();")
    )
    (tmp_path / "CMakeLists.txt").write_text(
        'cmake_minimum_required(VERSION 3.13)\nproject(app C)\nadd_subdirectory("my models/net")\n'
        'add_subdirectory("my models/test")\nadd_executable(app main.c)\n'
        "target_link_libraries(app PRIVATE esngen::net esngen::test)\n"
    )
    run_command("cmake", "-S", ".", "-B", "build", cwd=tmp_path)
    run_command("cmake", "--build", "build", cwd=tmp_path)
    run_command(tmp_path / "build/app")


@pytest.mark.parametrize(
    ("command", "prelude", "script"),
    [
        ("idf_component_register", "set(ESP_PLATFORM 1)", "CMakeLists.txt"),
        ("zephyr_include_directories", "", "zephyr/CMakeLists.txt"),
    ],
)
def test_esp_idf_and_zephyr_receive_the_include_directory(command, prelude, script, tmp_path):
    """Their commands are stubbed. ESP-IDF first reads a component in script mode, as here."""
    esngen.export(create_dense_model(2), tmp_path, "net", format="cmake")
    (tmp_path / "sdk.cmake").write_text(
        f'{prelude}\nmacro({command})\nmessage(STATUS "${{ARGV}}")\nendmacro()\ninclude(net/{script})\n'
    )
    output = run_command("cmake", "-P", "sdk.cmake", cwd=tmp_path)
    include_directory = re.fullmatch(r"-- (INCLUDE_DIRS;)?(.*)\n", output)[2]
    assert (tmp_path / "net" / include_directory / "net.h").is_file()
    assert "\nbuild:\n  cmake: zephyr\n" in (tmp_path / "net/zephyr/module.yml").read_text()


@pytest.mark.parametrize("package_format", ["arduino", "cmake"])
def test_a_package_is_reproducible_and_replaces_only_generated_files(package_format, tmp_path):
    model, name = create_dense_model(2), "n" * 63
    esngen.export(model, tmp_path, name, online="bpdc", format=package_format)
    original_files = read_files(tmp_path)
    esngen.export(model, tmp_path, name, online="bpdc", format=package_format)
    assert read_files(tmp_path) == original_files
    for path in original_files:
        (tmp_path / path).write_text("user content")
        with pytest.raises(InputError, match="did not write it"):
            esngen.export(model, tmp_path, name, online="bpdc", rate=0.5, format=package_format)
        assert read_files(tmp_path) == {**original_files, path: b"user content"}
        (tmp_path / path).write_bytes(original_files[path])


@pytest.mark.parametrize(
    ("name", "package_format", "message"),
    [
        ("n" * 64, "arduino", "63"),
        ("a", "deb", "one of"),
    ],
)
def test_invalid_package_options_are_rejected(name, package_format, message, tmp_path):
    with pytest.raises(InputError, match=message):
        esngen.export(create_dense_model(2), tmp_path, name, format=package_format)
    assert read_files(tmp_path) == {}
