/* SLIP frames (RFC 1055) that hold a message and its CRC-32. */
#ifndef FRAMES_H
#define FRAMES_H

#include <stdint.h>

#define CHECKSUM_BYTES 4u

/* Blocks until a valid frame arrives that fits `buffer` with its checksum. Returns the message's size. */
uint16_t frame_receive(uint8_t *buffer, uint16_t capacity);

void frame_send(const uint8_t *message, uint16_t size);

#endif
