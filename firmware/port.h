/* The hardware interface that each board implements. The serial link is 115200 baud, 8N1. */
#ifndef PORT_H
#define PORT_H

#include <stdint.h>

#define BAUD 115200u

/* Configures the clock, the pins, the UART and the cycle counter. Returns the core's clock in Hz. */
uint32_t port_init(void);

/* Blocks until a byte arrives. */
uint8_t port_receive(void);

void port_send(uint8_t byte);

/* Returns the core's cycle count, modulo 2^32. */
uint32_t port_get_cycles(void);

/* Access the start of the EEPROM. Required only if EEPROM_BYTES is not 0. */
void port_write_eeprom(const uint8_t *bytes, uint16_t size);
void port_read_eeprom(uint8_t *bytes, uint16_t size);

#endif
