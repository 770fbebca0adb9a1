"""The fuzzers' factories, by name."""

from tests.support.fuzzers import blobs, documents, logs, serial_protocol

FUZZERS = {
    "logs": logs.create_log_fuzzer,
    "model_files": documents.create_model_file_fuzzer,
    "manifests": documents.create_manifest_fuzzer,
    "requests": serial_protocol.create_request_fuzzer,
    "replies": serial_protocol.create_reply_fuzzer,
    "blobs": blobs.create_blob_fuzzer,
}
