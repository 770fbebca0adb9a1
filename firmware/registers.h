/* Register access for the 32-bit boards. */
#ifndef REGISTERS_H
#define REGISTERS_H

#include <stdbool.h>
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define BIT(n) (UINT32_C(1) << (n))

/* Returns false after a million polls, over 10 ms on every board, so that a failed clock cannot hang it. */
static inline bool wait_for_value(const volatile uint32_t *reg, uint32_t mask, uint32_t value)
{
    for (uint32_t poll_count = 0; poll_count < 1000000; poll_count++) {
        if ((*reg & mask) == value) return true;
    }
    return false;
}

static inline bool wait_for_bits(const volatile uint32_t *reg, uint32_t bits)
{
    return wait_for_value(reg, bits, bits);
}

#endif
