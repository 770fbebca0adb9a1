/* BBC micro:bit v1: an nRF51822 at 16 MHz.
 * Chapters are those of Nordic's nRF51 Series Reference Manual 3.0; the names are those of nrf51.svd.
 */
#include "port.h"

#include "registers.h"

/* "Clock management (CLOCK)" */
#define CLOCK_TASKS_HFCLKSTART REGISTER(0x40000000)
#define CLOCK_EVENTS_HFCLKSTARTED REGISTER(0x40000100)

/* "General-Purpose Input/Output (GPIO)" */
#define GPIO_OUTSET REGISTER(0x50000508)
#define GPIO_PIN_CNF(pin) REGISTER(0x50000700 + 4 * (pin))
#define PIN_CNF_OUTPUT (BIT(0) | BIT(1))  /* DIR: output; INPUT: disconnected */
#define PIN_CNF_PULLED_UP_INPUT (3u << 2) /* DIR: input; INPUT: connected; PULL: up */

/* "Universal Asynchronous Receiver/Transmitter (UART)". RTS, CTS and parity are off after a reset. */
#define UART_TASKS_STARTRX REGISTER(0x40002000)
#define UART_TASKS_STARTTX REGISTER(0x40002008)
#define UART_EVENTS_RXDRDY REGISTER(0x40002108)
#define UART_EVENTS_TXDRDY REGISTER(0x4000211C)
#define UART_ENABLE REGISTER(0x40002500)
#define UART_PSELTXD REGISTER(0x4000250C)
#define UART_PSELRXD REGISTER(0x40002514)
#define UART_RXD REGISTER(0x40002518)
#define UART_TXD REGISTER(0x4000251C)
#define UART_BAUDRATE REGISTER(0x40002524)
#define ENABLE_ENABLED 4u
#define BAUDRATE_115200 0x01D7E000u

/* "Timer/counter (TIMER)". Only TIMER0 has 32 bits. */
#define TIMER0_TASKS_START REGISTER(0x40008000)
#define TIMER0_TASKS_CAPTURE0 REGISTER(0x40008040)
#define TIMER0_MODE REGISTER(0x40008504)
#define TIMER0_BITMODE REGISTER(0x40008508)
#define TIMER0_PRESCALER REGISTER(0x40008510)
#define TIMER0_CC0 REGISTER(0x40008540)
#define MODE_TIMER 0u
#define BITMODE_32 3u

/* P0.24 and P0.25 connect to the USB interface chip (micro:bit v1 schematic). */
enum { TX_PIN = 24, RX_PIN = 25 };

uint32_t port_init(void)
{
    /* The RC oscillator is too inaccurate for the UART, so start the crystal. */
    CLOCK_EVENTS_HFCLKSTARTED = 0;
    CLOCK_TASKS_HFCLKSTART = 1;
    wait_for_bits(&CLOCK_EVENTS_HFCLKSTARTED, 1);

    GPIO_OUTSET = BIT(TX_PIN);
    GPIO_PIN_CNF(TX_PIN) = PIN_CNF_OUTPUT;
    GPIO_PIN_CNF(RX_PIN) = PIN_CNF_PULLED_UP_INPUT;
    UART_PSELTXD = TX_PIN;
    UART_PSELRXD = RX_PIN;
    UART_BAUDRATE = BAUDRATE_115200;
    UART_ENABLE = ENABLE_ENABLED;
    UART_TASKS_STARTTX = 1;
    UART_TASKS_STARTRX = 1;

    TIMER0_MODE = MODE_TIMER;
    TIMER0_BITMODE = BITMODE_32;
    TIMER0_PRESCALER = 0;
    TIMER0_TASKS_START = 1;
    return 16000000;
}

uint8_t port_receive(void)
{
    while (!UART_EVENTS_RXDRDY) {}
    UART_EVENTS_RXDRDY = 0; /* before RXD is read, which raises the event again if more bytes are queued */
    return (uint8_t)UART_RXD;
}

void port_send(uint8_t byte)
{
    UART_EVENTS_TXDRDY = 0;
    UART_TXD = byte;
    wait_for_bits(&UART_EVENTS_TXDRDY, 1);
}

uint32_t port_get_cycles(void)
{
    TIMER0_TASKS_CAPTURE0 = 1;
    return TIMER0_CC0;
}
