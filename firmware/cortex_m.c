/* The vector table and reset handler of a Cortex-M (Armv7-M Architecture Reference Manual, B1.5.3). */
#include "registers.h"

/* Coprocessor Access Control Register (the same manual, B3.2.20). CP10 and CP11 are the FPU. */
#define CPACR REGISTER(0xE000ED88)
#define FPU_FULL_ACCESS (UINT32_C(0xF) << 20)

extern uint32_t stack_top[];

void start(void);

void reset(void)
{
#ifdef __ARM_FP
    CPACR |= FPU_FULL_ACCESS;
    __asm__ volatile("dsb\n\tisb" ::: "memory");
#endif
    start();
}

static void halt(void)
{
    for (;;) {}
}

/* No interrupt is enabled, and the other faults escalate to HardFault, so the table ends there. */
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *initial_stack_pointer;
    void (*handlers[3])(void); /* Reset, NMI, HardFault */
} vectors = {stack_top, {reset, halt, halt}};
