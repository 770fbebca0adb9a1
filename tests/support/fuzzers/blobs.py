"""Differential fuzzer for blobs of learned weights: the generated C loader against the Python decoder."""

import struct
import subprocess
import zlib

import numpy as np

from esngen.common.errors import InputError
from esngen.online.blob import decode_blob, encode_blob
from tests.support.corruption import mutate_bytes
from tests.support.headers import export_in_format
from tests.support.models import create_dense_model
from tests.support.tools import run_command

# Reads length-prefixed blobs, each into a buffer of its exact size, and writes one byte per blob: whether it
# loaded. A rejected blob must leave the state unchanged, and the outputs must stay bounded while learning.
_LOADER_SOURCE = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "net.h"
int main(void) {
    static net_state state, previous_state;
    uint16_t size;
    net_init(&state);
    while (fread(&size, 2, 1, stdin)) {
        uint8_t *blob = malloc(size);
        if (fread(blob, 1, size, stdin) != size) return 1;
        memcpy(&previous_state, &state, sizeof state);
        const int is_loaded = net_load(&state, blob, size);
        if (!is_loaded && memcmp(&previous_state, &state, sizeof state)) return 2;
        free(blob);
        for (int t = 0; t < 20; t++) {
            float in = (float)(t % 3 - 1), out[2], target[2] = {t & 4 ? 1e9f : -1e9f, in};
            uint8_t saved[NET_BLOB_BYTES];
            net_save(&state, saved);
            net_step(&state, &in, out);
            net_learn(&state, target);
            if (!(out[0] * out[0] + out[1] * out[1] < 1e4f)) return 3;
        }
        putchar(is_loaded);
    }
    return 0;
}
"""
_SANITIZER_FLAGS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
_BOUNDARY_DELTAS = [-(2**31), -(2**30) - 1, -(2**30), 0, 2**30 - 1, 2**30, 2**31 - 1]


def create_blob_fuzzer(directory):
    model, executables = create_dense_model(4, output_leak=0.5), []
    (directory / "main.c").write_text(_LOADER_SOURCE)
    for format_name, rule in [("narrow", "bpdc"), (None, "bpdc"), (None, "rls")]:
        export_in_format(model, directory, "generic", format_name, online=rule)
        executables.append(directory / f"{format_name}_{rule}")
        run_command("gcc", *_SANITIZER_FLAGS, "main.c", "-o", executables[-1], cwd=directory)

    def generate_blob(rng):
        """Return a blob that is unmodified, mutated, or mutated with its checksum recomputed."""
        deltas = [rng.choice([*_BOUNDARY_DELTAS, rng.randint(-(2**31), 2**31 - 1)]) for _ in range(14)]
        blob = encode_blob(model, np.array(deltas))
        body = mutate_bytes(rng, blob[:-4])
        return rng.choice([blob, mutate_bytes(rng, blob), body + struct.pack("<I", zlib.crc32(body))])

    def can_decode(blob):
        try:
            return decode_blob(model, blob) is not None
        except InputError:
            return False

    def run_case(rng):
        blobs = [generate_blob(rng) for _ in range(200)]
        stream = b"".join(struct.pack("=H", len(blob)) + blob for blob in blobs)
        for executable in executables:
            environment = {"ASAN_OPTIONS": "detect_leaks=0"}
            process = subprocess.run([executable], input=stream, capture_output=True, env=environment)
            assert process.returncode == 0, process.stderr.decode()
            assert list(process.stdout) == list(map(can_decode, blobs))
        return "consistent"

    return run_case
