/* The test application. It runs a header's functions on rows that arrive over the serial link.
 *
 * The build defines PAYLOAD_BYTES, a multiple of 4, and EEPROM_BYTES. docs/boards.md specifies the protocol.
 * Every board is little-endian, so the structs are the wire format.
 */
#include "app.h"

#include <stdbool.h>
#include <stddef.h>

#include "frames.h"
#include "port.h"

#define PROTOCOL_VERSION 1

enum command { HELLO, STORE, RECALL, FIRST_FUNCTION = 16 };
enum status { OK, NO_HANDSHAKE, REJECTED };

struct hello_reply {
    uint16_t version, eeprom_bytes;
    uint32_t core_hz, request_count;
    struct build_info build_info;
};

static struct request {
    uint8_t sequence, command;
    uint16_t count;
    uint32_t payload[(PAYLOAD_BYTES + CHECKSUM_BYTES) / 4];
} request;

static struct reply {
    uint8_t sequence, status;
    uint16_t payload_size;
    uint32_t cycles;
    union {
        uint32_t words[PAYLOAD_BYTES / 4];
        struct hello_reply hello;
    } payload;
} reply;

static uint32_t core_hz, request_count;
static bool has_handshake;

static enum status handle_hello(void)
{
    reply.payload.hello =
        (struct hello_reply){PROTOCOL_VERSION, EEPROM_BYTES, core_hz, request_count, build_info};
    reply.payload_size = sizeof(struct hello_reply);
    has_handshake = true;
    return OK;
}

static enum status call_function(const struct harness_function *function, uint16_t payload_size)
{
    const uint32_t row_count = request.count;
    if (row_count * function->input_row_bytes != payload_size) return REJECTED;
    if (row_count * function->output_row_bytes > PAYLOAD_BYTES) return REJECTED;
    const uint32_t start_cycles = port_get_cycles();
    function->run((int32_t)row_count, request.payload, reply.payload.words);
    reply.cycles = port_get_cycles() - start_cycles;
    reply.payload_size = (uint16_t)(row_count * function->output_row_bytes);
    return OK;
}

static enum status handle_request(uint16_t payload_size)
{
    if (request.command == HELLO) return handle_hello();
    /* A reset clears the network's state, which the host must not mistake for a wrong result. */
    if (!has_handshake) return NO_HANDSHAKE;
    request_count++;
    if (request.command >= FIRST_FUNCTION && request.command < FIRST_FUNCTION + harness_function_count) {
        return call_function(&harness_functions[request.command - FIRST_FUNCTION], payload_size);
    }
#if EEPROM_BYTES
    if (request.command == STORE && payload_size <= EEPROM_BYTES) {
        port_write_eeprom((const uint8_t *)request.payload, payload_size);
        return OK;
    }
    if (request.command == RECALL && request.count <= EEPROM_BYTES && request.count <= PAYLOAD_BYTES) {
        port_read_eeprom((uint8_t *)reply.payload.words, request.count);
        reply.payload_size = request.count;
        return OK;
    }
#endif
    return REJECTED;
}

int main(void)
{
    core_hz = port_init();
    for (;;) {
        const uint16_t size = frame_receive((uint8_t *)&request, sizeof request);
        if (size < offsetof(struct request, payload)) continue;
        /* A retry means that the reply was lost. Resend it, so that the network does not step twice. */
        const bool is_retry = has_handshake && request.command != HELLO && request.sequence == reply.sequence;
        if (!is_retry) {
            reply.sequence = request.sequence;
            reply.payload_size = 0;
            reply.cycles = 0;
            reply.status = (uint8_t)handle_request((uint16_t)(size - offsetof(struct request, payload)));
        }
        frame_send((const uint8_t *)&reply, (uint16_t)(offsetof(struct reply, payload) + reply.payload_size));
    }
}
