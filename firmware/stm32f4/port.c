/* An STM32F405 or STM32F407 at 168 MHz, on a supply of 2.7 V or more. The PLL runs from the internal
 * oscillator, since boards have different crystals.
 * Sections are those of ST's reference manual RM0090; the names are those of STM32F40x.svd.
 */
#include "port.h"

#include "registers.h"

/* 3.9, "Flash interface registers". 3.5.1 requires five wait states above 150 MHz. */
#define FLASH_ACR REGISTER(0x40023C00)
#define ACR_LATENCY_MASK 7u
#define ACR_LATENCY 5u
#define ACR_PRFTEN BIT(8)
#define ACR_ICEN_DCEN (BIT(9) | BIT(10))

/* 38.6.1, "MCU device ID code" */
#define DBGMCU_IDCODE REGISTER(0xE0042000)
#define DEVICE_F405_F407 0x413u
#define REVISION_Z 0x1001u

/* 5.4, "Power control registers". 168 MHz needs the regulator in scale 1. */
#define PWR_CR REGISTER(0x40007000)
#define CR_VOS_SCALE_1 BIT(14)

/* 7.3, "RCC registers" */
#define RCC_CR REGISTER(0x40023800)
#define RCC_PLLCFGR REGISTER(0x40023804)
#define RCC_CFGR REGISTER(0x40023808)
#define RCC_AHB1ENR REGISTER(0x40023830)
#define RCC_APB1ENR REGISTER(0x40023840)
#define CR_PLLON BIT(24)
#define CR_PLLRDY BIT(25)
#define PLLCFGR_FIELDS 0x0F437FFFu /* PLLQ, PLLSRC, PLLP, PLLN, PLLM; the rest is reserved */
#define PLLCFGR_168_MHZ (8u | 168u << 6 | 0u << 16 | 7u << 24) /* HSI / 8 * 168 / 2, and / 7 for 48 MHz */
#define CFGR_SW_PLL 2u
#define CFGR_SWS_MASK (3u << 2)
#define CFGR_SWS_PLL (2u << 2)
#define CFGR_PPRE1_BY_4 (5u << 10) /* APB1 allows 42 MHz */
#define CFGR_PPRE2_BY_2 (4u << 13) /* APB2 allows 84 MHz */
#define AHB1ENR_GPIOAEN BIT(0)
#define APB1ENR_USART2EN BIT(17)
#define APB1ENR_PWREN BIT(28)

/* 8.4, "GPIO registers". USART2 is alternate function 7 of PA2 and PA3 (data sheet DS8626). */
#define GPIOA_MODER REGISTER(0x40020000)
#define GPIOA_PUPDR REGISTER(0x4002000C)
#define GPIOA_AFRL REGISTER(0x40020020)
#define MODER_ALTERNATE(pin) (2u << 2 * (pin))
#define PUPDR_UP(pin) (1u << 2 * (pin))
#define AFRL_USART2(pin) (7u << 4 * (pin))

/* 30.6, "USART registers" */
#define USART2_SR REGISTER(0x40004400)
#define USART2_DR REGISTER(0x40004404)
#define USART2_BRR REGISTER(0x40004408)
#define USART2_CR1 REGISTER(0x4000440C)
#define SR_RXNE BIT(5)
#define SR_TXE BIT(7)
#define CR1_UE_TE_RE (BIT(13) | BIT(3) | BIT(2))

/* Armv7-M Architecture Reference Manual, C1.6.5 (DEMCR) and C1.8 (the DWT) */
#define DEMCR REGISTER(0xE000EDFC)
#define DWT_CTRL REGISTER(0xE0001000)
#define DWT_CYCCNT REGISTER(0xE0001004)
#define DEMCR_TRCENA BIT(24)
#define CTRL_CYCCNTENA BIT(0)

enum { TX_PIN = 2, RX_PIN = 3 };

/* Revision A cannot prefetch, and may report a wrong device ID (errata sheet ES0182). */
static bool can_prefetch(void)
{
    const uint32_t id = DBGMCU_IDCODE;
    return (id & 0xFFF) == DEVICE_F405_F407 && id >> 16 >= REVISION_Z;
}

/* If any step fails, the core stays on the internal 16 MHz. */
static bool switch_to_pll(void)
{
    PWR_CR |= CR_VOS_SCALE_1;
    RCC_PLLCFGR = (RCC_PLLCFGR & ~PLLCFGR_FIELDS) | PLLCFGR_168_MHZ;
    RCC_CR |= CR_PLLON;
    if (!wait_for_bits(&RCC_CR, CR_PLLRDY)) return false;
    FLASH_ACR = (can_prefetch() ? ACR_PRFTEN : 0) | ACR_ICEN_DCEN | ACR_LATENCY;
    if (!wait_for_value(&FLASH_ACR, ACR_LATENCY_MASK, ACR_LATENCY)) return false;
    RCC_CFGR = CFGR_PPRE1_BY_4 | CFGR_PPRE2_BY_2;
    /* New prescalers take up to 16 cycles to apply (7.3.3). */
    for (uint32_t i = 0; i < 16; i++) (void)RCC_CFGR;
    RCC_CFGR |= CFGR_SW_PLL;
    if (wait_for_value(&RCC_CFGR, CFGR_SWS_MASK, CFGR_SWS_PLL)) return true;
    RCC_CFGR = 0;
    return false;
}

uint32_t port_init(void)
{
    RCC_AHB1ENR |= AHB1ENR_GPIOAEN;
    RCC_APB1ENR |= APB1ENR_USART2EN | APB1ENR_PWREN;
    (void)RCC_APB1ENR; /* errata sheet ES0182, "Delay after an RCC peripheral clock enabling" */

    const bool is_on_pll = switch_to_pll();
    const uint32_t apb1_hz = is_on_pll ? 42000000 : 16000000;

    /* These pins' fields are all 0 after a reset. */
    GPIOA_AFRL |= AFRL_USART2(TX_PIN) | AFRL_USART2(RX_PIN);
    GPIOA_PUPDR |= PUPDR_UP(RX_PIN);
    GPIOA_MODER |= MODER_ALTERNATE(TX_PIN) | MODER_ALTERNATE(RX_PIN);
    USART2_BRR = (apb1_hz + BAUD / 2) / BAUD; /* in sixteenths, at 16 samples a bit (30.3.4) */
    USART2_CR1 = CR1_UE_TE_RE;
    return is_on_pll ? 168000000 : 16000000;
}

uint8_t port_receive(void)
{
    while (!(USART2_SR & SR_RXNE)) {}
    return (uint8_t)USART2_DR; /* reading SR and then DR also clears an overrun */
}

void port_send(uint8_t byte)
{
    wait_for_bits(&USART2_SR, SR_TXE);
    USART2_DR = byte;
}

/* The counter belongs to the debug logic, and the probe that flashed the chip may stop it on exit. */
uint32_t port_get_cycles(void)
{
    DEMCR |= DEMCR_TRCENA;
    DWT_CTRL |= CTRL_CYCCNTENA;
    return DWT_CYCCNT;
}
