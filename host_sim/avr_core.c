/* Calls functions on simavr's ATmega328P, and profiles each call.
 *
 * The core has memory at every address. So the row buffers lie outside the real chip's RAM, and a stack
 * that would overflow on the real chip is measured instead of overwriting data.
 */
#include <stdlib.h>

#include <simavr/sim_avr.h>
#include <simavr/sim_core.h>

enum { RETURNED, CRASHED, TIMED_OUT };
enum { FLASH_END = 0x1FFFF, RAM_END = 0xFFFF, STACK_TOP = 0xFF00, RETURN_ADDRESS = 0x1FF00 };
enum { OUT_MASK = 0xFE0F, OUT_SPL = 0xBE0D, OUT_SPH = 0xBE0E };

struct call_profile {
    uint64_t cycles, instructions, stack_bytes;
};

static void discard_log_message(avr_t *avr, const int level, const char *format, va_list arguments)
{
    (void)avr, (void)level, (void)format, (void)arguments;
}

avr_t *core_open(void)
{
    avr_global_logger_set(discard_log_message);
    avr_t *avr = avr_make_mcu_by_name("atmega328p");
    avr->flashend = FLASH_END;
    avr->ramend = RAM_END - 1; /* simavr's reset counts up to it in 16 bits */
    avr_init(avr);
    free(avr->data);
    avr->data = calloc(RAM_END + 1, 1);
    avr->ramend = RAM_END;
    return avr;
}

void core_close(avr_t *avr)
{
    avr_terminate(avr);
    free(avr);
}

uint8_t *core_get_flash(avr_t *avr) { return avr->flash; }

/* The data space, which begins with the 32 registers. */
uint8_t *core_get_data(avr_t *avr) { return avr->data; }

/* The caller sets the argument registers and zeroes `profile`. The stack depth includes the return address. */
int core_call(avr_t *avr, uint32_t address, uint64_t max_cycles, struct call_profile *profile)
{
    const avr_cycle_count_t start_cycle = avr->cycle;
    uint16_t min_stack_pointer = STACK_TOP;
    int is_sp_partial = 0; /* a prologue moves the stack pointer one byte at a time */
    _avr_sp_set(avr, STACK_TOP);
    _avr_push_addr(avr, RETURN_ADDRESS);
    avr->state = cpu_Running;
    avr->run_cycle_count = 1; /* one instruction at a time */
    for (avr->pc = address; avr->pc != RETURN_ADDRESS; profile->instructions++) {
        if (avr->state != cpu_Running || avr->pc >= FLASH_END) return CRASHED;
        if (avr->cycle - start_cycle > max_cycles) return TIMED_OUT;
        const int opcode = (avr->flash[avr->pc] | avr->flash[avr->pc + 1] << 8) & OUT_MASK;
        const uint16_t stack_pointer = (uint16_t)(avr->data[R_SPL] | avr->data[R_SPH] << 8);
        if (!is_sp_partial && stack_pointer < min_stack_pointer) min_stack_pointer = stack_pointer;
        is_sp_partial ^= opcode == OUT_SPL || opcode == OUT_SPH;
        avr->pc = avr_run_one(avr);
    }
    profile->cycles = avr->cycle - start_cycle;
    profile->stack_bytes = (uint64_t)(STACK_TOP - min_stack_pointer);
    return RETURNED;
}
