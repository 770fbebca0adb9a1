/* SiFive HiFive1 Rev B: an FE310-G002 at 256 MHz, from the board's 16 MHz crystal.
 * Chapters are those of the FE310-G002 Manual; the fields agree with the Freedom E SDK's prci.h.
 */
#include "port.h"

#include "registers.h"

/* "Clock Generation" */
#define PRCI_HFROSCCFG REGISTER(0x10008000)
#define PRCI_HFXOSCCFG REGISTER(0x10008004)
#define PRCI_PLLCFG REGISTER(0x10008008)
#define PRCI_PLLOUTDIV REGISTER(0x1000800C)
#define OSCILLATOR_ENABLE BIT(30)
#define OSCILLATOR_READY BIT(31)
#define PLLCFG_256_MHZ (1u | 31u << 4 | 1u << 10) /* pllr: / 2; pllf: * 64; pllq: / 2 */
#define PLLCFG_SEL BIT(16)
#define PLLCFG_REFSEL_CRYSTAL BIT(17)
#define PLLCFG_BYPASS BIT(18)
#define PLLCFG_LOCK BIT(31)
#define PLLOUTDIV_BY_1 BIT(8)

/* "Core-Local Interruptor (CLINT)". mtime counts at 32768 Hz. */
#define CLINT_MTIME REGISTER(0x0200BFF8)

/* "Serial Peripheral Interface (SPI)". The flash's clock is the core's / (2 (sckdiv + 1)). */
#define QSPI0_SCKDIV REGISTER(0x10014000)
#define SCKDIV_32_MHZ 3u

/* "General Purpose Input/Output Controller (GPIO)". UART0 is IOF0 of GPIO 16 (RX) and 17 (TX). */
#define GPIO_IOF_EN REGISTER(0x10012038)
#define GPIO_IOF_SEL REGISTER(0x1001203C)
#define UART0_PINS (BIT(16) | BIT(17))

/* "Universal Asynchronous Receiver/Transmitter (UART)". The baud rate is the core's clock / (div + 1). */
#define UART0_TXDATA REGISTER(0x10013000)
#define UART0_RXDATA REGISTER(0x10013004)
#define UART0_TXCTRL REGISTER(0x10013008)
#define UART0_RXCTRL REGISTER(0x1001300C)
#define UART0_DIV REGISTER(0x10013018)
#define TXDATA_FULL BIT(31)
#define RXDATA_EMPTY BIT(31)
#define CTRL_ENABLE BIT(0)

/* If the PLL does not lock, the core runs directly from the crystal. */
static uint32_t start_clock(void)
{
    /* The boot loader may have left the core on the PLL, which must not drive it while it changes. */
    PRCI_HFROSCCFG |= OSCILLATOR_ENABLE;
    wait_for_bits(&PRCI_HFROSCCFG, OSCILLATOR_READY);
    PRCI_PLLCFG &= ~PLLCFG_SEL;

    PRCI_HFXOSCCFG |= OSCILLATOR_ENABLE;
    wait_for_bits(&PRCI_HFXOSCCFG, OSCILLATOR_READY);
    QSPI0_SCKDIV = SCKDIV_32_MHZ;
    PRCI_PLLOUTDIV = PLLOUTDIV_BY_1;
    PRCI_PLLCFG = PLLCFG_REFSEL_CRYSTAL | PLLCFG_256_MHZ | PLLCFG_BYPASS;
    PRCI_PLLCFG &= ~PLLCFG_BYPASS;

    /* The lock signal is invalid for the first 100 us. */
    const uint32_t start_time = CLINT_MTIME;
    for (uint32_t poll_count = 0; poll_count < 1000000 && CLINT_MTIME - start_time < 5; poll_count++) {}
    const bool is_locked = wait_for_bits(&PRCI_PLLCFG, PLLCFG_LOCK);
    if (!is_locked) PRCI_PLLCFG |= PLLCFG_BYPASS;
    PRCI_PLLCFG |= PLLCFG_SEL;
    return is_locked ? 256000000 : 16000000;
}

uint32_t port_init(void)
{
    const uint32_t core_hz = start_clock();
    UART0_DIV = (core_hz + BAUD / 2) / BAUD - 1;
    UART0_TXCTRL = CTRL_ENABLE;
    UART0_RXCTRL = CTRL_ENABLE;
    GPIO_IOF_SEL &= ~UART0_PINS;
    GPIO_IOF_EN |= UART0_PINS;
    return core_hz;
}

uint8_t port_receive(void)
{
    uint32_t data;
    do data = UART0_RXDATA; /* each read removes a byte from the FIFO */
    while (data & RXDATA_EMPTY);
    return (uint8_t)data;
}

void port_send(uint8_t byte)
{
    wait_for_value(&UART0_TXDATA, TXDATA_FULL, 0);
    UART0_TXDATA = byte;
}

uint32_t port_get_cycles(void)
{
    uint32_t cycles;
    __asm__ volatile(".option push\n\t.option arch, +zicsr\n\tcsrr %0, mcycle\n\t.option pop" : "=r"(cycles));
    return cycles;
}
