#include "frames.h"

#include <stdbool.h>

#include "port.h"

enum { END = 0xC0, ESCAPE = 0xDB, ESCAPED_END = 0xDC, ESCAPED_ESCAPE = 0xDD };

/* The CRC-32 of any message followed by its own CRC-32. */
#define CRC_RESIDUE UINT32_C(0x2144DF1C)

static uint32_t compute_crc32(const uint8_t *bytes, uint16_t size)
{
    uint32_t crc = UINT32_MAX;
    while (size--) {
        crc ^= *bytes++;
        for (uint8_t bit = 0; bit < 8; bit++) crc = crc & 1 ? (crc >> 1) ^ UINT32_C(0xEDB88320) : crc >> 1;
    }
    return ~crc;
}

uint16_t frame_receive(uint8_t *buffer, uint16_t capacity)
{
    for (;;) {
        uint16_t size = 0;
        bool is_escaped = false, is_corrupt = false;
        uint8_t byte;
        while ((byte = port_receive()) != END) {
            if (is_escaped) {
                is_corrupt |= byte != ESCAPED_END && byte != ESCAPED_ESCAPE;
                byte = byte == ESCAPED_END ? END : ESCAPE;
                is_escaped = false;
            } else if (byte == ESCAPE) {
                is_escaped = true;
                continue;
            }
            if (size < capacity) buffer[size++] = byte;
            else is_corrupt = true;
        }
        if (!is_corrupt && !is_escaped && size > CHECKSUM_BYTES && compute_crc32(buffer, size) == CRC_RESIDUE) {
            return (uint16_t)(size - CHECKSUM_BYTES);
        }
    }
}

static void send_escaped(uint8_t byte)
{
    if (byte == END || byte == ESCAPE) {
        port_send(ESCAPE);
        byte = byte == END ? ESCAPED_END : ESCAPED_ESCAPE;
    }
    port_send(byte);
}

void frame_send(const uint8_t *message, uint16_t size)
{
    uint32_t crc = compute_crc32(message, size);
    port_send(END);
    while (size--) send_escaped(*message++);
    for (uint8_t i = 0; i < CHECKSUM_BYTES; i++, crc >>= 8) send_escaped((uint8_t)crc);
    port_send(END);
}
