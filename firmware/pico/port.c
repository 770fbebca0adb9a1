/* Raspberry Pi Pico: an RP2040 at 125 MHz, from the board's 12 MHz crystal.
 * Sections are those of the RP2040 Datasheet; the names are those of rp2040.svd.
 */
#include "port.h"

#include "registers.h"

#define CORE_MHZ 125u
#define CRYSTAL_MHZ 12u

/* 2.14, "Subsystem Resets" */
#define RESETS_RESET REGISTER(0x4000C000)
#define RESETS_RESET_DONE REGISTER(0x4000C008)
#define RESET_IO_BANK0 BIT(5)
#define RESET_PADS_BANK0 BIT(8)
#define RESET_PLL_SYS BIT(12)
#define RESET_TIMER BIT(21)
#define RESET_UART0 BIT(22)

/* 2.15, "Clocks". Each SELECTED register has one bit for each value of SRC. */
#define CLK_REF_CTRL REGISTER(0x40008030)
#define CLK_REF_DIV REGISTER(0x40008034)
#define CLK_REF_SELECTED REGISTER(0x40008038)
#define CLK_SYS_CTRL REGISTER(0x4000803C)
#define CLK_SYS_DIV REGISTER(0x40008040)
#define CLK_SYS_SELECTED REGISTER(0x40008044)
#define CLK_PERI_CTRL REGISTER(0x40008048)
#define REF_SRC_XOSC 2u
#define SYS_SRC_REF 0u
#define SYS_SRC_AUX 1u
#define SYS_AUXSRC_PLL_SYS (0u << 5)
#define PERI_ENABLE BIT(11) /* with AUXSRC 0, which is clk_sys */
#define DIV_BY_1 BIT(8)

/* 2.16, "Crystal Oscillator (XOSC)" */
#define XOSC_CTRL REGISTER(0x40024000)
#define XOSC_STATUS REGISTER(0x40024004)
#define XOSC_STARTUP REGISTER(0x4002400C)
#define XOSC_ENABLE_1_TO_15_MHZ (0xFABu << 12 | 0xAA0u)
#define XOSC_STABLE BIT(31)
#define STARTUP_6_MS 282u /* in units of 256 crystal cycles */

/* 2.18, "PLL": 12 MHz / 1 * 125 = 1500 MHz, then / 6 / 2 */
#define PLL_SYS_CS REGISTER(0x40028000)
#define PLL_SYS_PWR REGISTER(0x40028004)
#define PLL_SYS_FBDIV_INT REGISTER(0x40028008)
#define PLL_SYS_PRIM REGISTER(0x4002800C)
#define CS_REFDIV_1 1u
#define CS_LOCK BIT(31)
#define PWR_PD_VCOPD (BIT(0) | BIT(5))
#define PWR_POSTDIVPD BIT(3)
#define FBDIV 125u
#define PRIM_BY_6_BY_2 (6u << 16 | 2u << 12)

/* 2.19, "GPIO". UART0 is function 2 of GP0 (TX) and GP1 (RX). */
#define GPIO0_CTRL REGISTER(0x40014004)
#define GPIO1_CTRL REGISTER(0x4001400C)
#define PADS_GPIO1 REGISTER(0x4001C008)
#define FUNCSEL_UART 2u
#define PAD_PULLED_UP_INPUT (BIT(6) | BIT(3) | BIT(1)) /* IE, PUE, SCHMITT */

/* 4.2, "UART" */
#define UART0_DR REGISTER(0x40034000)
#define UART0_FR REGISTER(0x40034018)
#define UART0_IBRD REGISTER(0x40034024)
#define UART0_FBRD REGISTER(0x40034028)
#define UART0_LCR_H REGISTER(0x4003402C)
#define UART0_CR REGISTER(0x40034030)
#define FR_RXFE BIT(4)
#define FR_TXFF BIT(5)
#define LCR_H_8_BITS_WITH_FIFO (3u << 5 | BIT(4))
#define CR_UARTEN_TXE_RXE (BIT(0) | BIT(8) | BIT(9))

/* 4.6, "Timer". It counts the ticks of 4.7, "Watchdog", which divides clk_ref down to 1 MHz. */
#define TIMER_TIMERAWL REGISTER(0x40054028)
#define WATCHDOG_TICK REGISTER(0x4005802C)
#define TICK_ENABLE BIT(9)

static void reset_peripherals(uint32_t reset_mask)
{
    RESETS_RESET |= reset_mask;
    RESETS_RESET &= ~reset_mask;
    wait_for_bits(&RESETS_RESET_DONE, reset_mask);
}

/* If the PLL does not lock, the core runs directly from the crystal. */
static uint32_t start_clock(void)
{
    XOSC_STARTUP = STARTUP_6_MS;
    XOSC_CTRL = XOSC_ENABLE_1_TO_15_MHZ;
    wait_for_bits(&XOSC_STATUS, XOSC_STABLE);
    CLK_REF_DIV = DIV_BY_1;
    CLK_REF_CTRL = REF_SRC_XOSC;
    wait_for_bits(&CLK_REF_SELECTED, BIT(REF_SRC_XOSC));

    /* The auxiliary source glitches when it changes, so deselect it first (2.15.3.2). */
    CLK_SYS_CTRL &= ~SYS_SRC_AUX;
    wait_for_bits(&CLK_SYS_SELECTED, BIT(SYS_SRC_REF));
    CLK_SYS_CTRL = SYS_AUXSRC_PLL_SYS;
    CLK_SYS_DIV = DIV_BY_1;

    reset_peripherals(RESET_PLL_SYS);
    PLL_SYS_CS = CS_REFDIV_1;
    PLL_SYS_FBDIV_INT = FBDIV;
    PLL_SYS_PWR &= ~PWR_PD_VCOPD;
    if (!wait_for_bits(&PLL_SYS_CS, CS_LOCK)) return CRYSTAL_MHZ;
    PLL_SYS_PRIM = PRIM_BY_6_BY_2;
    PLL_SYS_PWR &= ~PWR_POSTDIVPD;
    CLK_SYS_CTRL = SYS_AUXSRC_PLL_SYS | SYS_SRC_AUX;
    wait_for_bits(&CLK_SYS_SELECTED, BIT(SYS_SRC_AUX));
    return CORE_MHZ;
}

static uint32_t core_mhz;

uint32_t port_init(void)
{
    core_mhz = start_clock();
    CLK_PERI_CTRL = PERI_ENABLE; /* the UART leaves reset only once it has this clock */
    WATCHDOG_TICK = TICK_ENABLE | CRYSTAL_MHZ;
    reset_peripherals(RESET_IO_BANK0 | RESET_PADS_BANK0 | RESET_TIMER | RESET_UART0);

    const uint32_t divisor_q6 = (4 * 1000000 * core_mhz + BAUD / 2) / BAUD; /* 4.2.7.1 */
    UART0_IBRD = divisor_q6 / 64;
    UART0_FBRD = divisor_q6 % 64;
    UART0_LCR_H = LCR_H_8_BITS_WITH_FIFO; /* this write also latches the divisor */
    UART0_CR = CR_UARTEN_TXE_RXE;
    PADS_GPIO1 = PAD_PULLED_UP_INPUT;
    GPIO0_CTRL = FUNCSEL_UART;
    GPIO1_CTRL = FUNCSEL_UART;
    return 1000000 * core_mhz;
}

uint8_t port_receive(void)
{
    while (UART0_FR & FR_RXFE) {}
    return (uint8_t)UART0_DR;
}

void port_send(uint8_t byte)
{
    wait_for_value(&UART0_FR, FR_TXFF, 0);
    UART0_DR = byte;
}

/* The resolution is one microsecond. */
uint32_t port_get_cycles(void)
{
    return TIMER_TIMERAWL * core_mhz;
}
