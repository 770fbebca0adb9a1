/* An Arduino Uno on simavr, behind a pseudo-terminal.
 *
 *   uno PROGRAM.hex PORT MASTER_DESCRIPTOR
 *
 * The chip starts at the program's first address: a boot loader's, or 0. As on the board, opening PORT resets
 * it, and flash and EEPROM persist. It runs until the terminal's last slave descriptor is closed.
 */
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_hex.h>

enum { CORE_HZ = 16000000, SLICE_CYCLES = CORE_HZ / 2000 };

/* A chip that polls an empty UART this often in a slice is idle. Simulated time then slows down, so
 * that the boot loader does not time out while avrdude waits for a busy host. */
enum { IDLE_POLLS = 100, IDLE_MILLISECONDS = 10 };

static struct {
    uint8_t bytes[256];
    ssize_t read_index, size;
} receive_buffer;
static int master_descriptor;
static bool uart_is_full;
static unsigned poll_count, sent_count;

static void on_output(avr_irq_t *irq, uint32_t value, void *unused)
{
    const uint8_t byte = (uint8_t)value;
    (void)irq, (void)unused;
    sent_count += write(master_descriptor, &byte, 1) == 1;
}

static void on_uart_ready(avr_irq_t *irq, uint32_t value, void *unused)
{
    (void)irq, (void)value, (void)unused;
    uart_is_full = false;
    poll_count++;
}

static void on_uart_full(avr_irq_t *irq, uint32_t value, void *unused)
{
    (void)irq, (void)unused;
    uart_is_full = value != 0;
}

static avr_irq_t *get_uart_irq(avr_t *avr, int index)
{
    return avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), index);
}

static void reset_chip(avr_t *avr)
{
    uint32_t uart_flags = 0; /* no printing, no sleeping */
    avr_reset(avr);
    avr_regbit_set(avr, avr->reset_flags.extrf);
    avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &uart_flags);
    receive_buffer.read_index = receive_buffer.size;
    uart_is_full = false;
}

static bool load_hex(avr_t *avr, const char *path)
{
    ihex_chunk_p chunks;
    const int count = read_ihex_chunks(path, &chunks);
    for (int i = 0; i < count; i++) avr_loadcode(avr, chunks[i].data, chunks[i].size, chunks[i].baseaddr);
    if (count > 0) avr->reset_pc = chunks[0].baseaddr;
    return count > 0;
}

/* Returns whether the chip is idle. */
static bool run_slice(avr_t *avr)
{
    while (!uart_is_full && receive_buffer.read_index < receive_buffer.size) {
        avr_raise_irq(get_uart_irq(avr, UART_IRQ_INPUT), receive_buffer.bytes[receive_buffer.read_index++]);
    }
    poll_count = sent_count = 0;
    for (const avr_cycle_count_t end = avr->cycle + SLICE_CYCLES; avr->cycle < end;) {
        const int state = avr_run(avr);
        if (state == cpu_Crashed || state == cpu_Done) return true; /* until the next reset */
    }
    return poll_count > IDLE_POLLS && !sent_count && receive_buffer.read_index == receive_buffer.size;
}

int main(int argc, char **argv)
{
    avr_t *avr = avr_make_mcu_by_name("atmega328p");
    const int open_watcher = inotify_init();
    avr_init(avr);
    avr->frequency = CORE_HZ;
    avr->codeend = avr->flashend;
    if (argc != 4 || inotify_add_watch(open_watcher, argv[2], IN_OPEN) < 0 || !load_hex(avr, argv[1])) {
        perror("error: cannot watch the port or load the program");
        return 1;
    }
    avr_irq_register_notify(get_uart_irq(avr, UART_IRQ_OUTPUT), on_output, NULL);
    avr_irq_register_notify(get_uart_irq(avr, UART_IRQ_OUT_XON), on_uart_ready, NULL);
    avr_irq_register_notify(get_uart_irq(avr, UART_IRQ_OUT_XOFF), on_uart_full, NULL);
    master_descriptor = atoi(argv[3]);
    reset_chip(avr);

    for (int timeout_ms = 0;; timeout_ms = run_slice(avr) ? IDLE_MILLISECONDS : 0) {
        struct pollfd events[] = {{open_watcher, POLLIN, 0}, {master_descriptor, POLLIN, 0}};
        struct inotify_event open_event;
        if (poll(events, 2, timeout_ms) < 0 || events[1].revents & POLLHUP) return 0;
        if (events[0].revents && read(open_watcher, &open_event, sizeof open_event) > 0) reset_chip(avr);
        if (events[1].revents && receive_buffer.read_index == receive_buffer.size) {
            receive_buffer.read_index = 0;
            receive_buffer.size = read(master_descriptor, receive_buffer.bytes, sizeof receive_buffer.bytes);
            if (receive_buffer.size < 0) return 0;
        }
    }
}
