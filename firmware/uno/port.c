/* Arduino Uno and Nano: an ATmega328P at 16 MHz, with the clock set by its fuses and avr-libc's startup code.
 * Chapters are those of Microchip's ATmega48A/PA/88A/PA/168A/PA/328/P data sheet, DS40002061.
 */
#include <avr/eeprom.h>
#include <avr/interrupt.h>
#include <avr/io.h>

#include "port.h"

#define CORE_HZ UINT32_C(16000000)

static volatile uint16_t overflow_count;

ISR(TIMER1_OVF_vect)
{
    overflow_count++;
}

uint32_t port_init(void)
{
    /* "USART0", Register Description. The USART takes over PD0 and PD1. At double speed a divisor of
     * 16 + 1 gives 117647 baud, 2.1 % fast ("Examples of Baud Rate Setting"), as Arduino's own core does. */
    UCSR0A = _BV(U2X0);
    UBRR0 = (CORE_HZ + 4 * BAUD) / (8 * BAUD) - 1;
    UCSR0C = _BV(UCSZ01) | _BV(UCSZ00);
    UCSR0B = _BV(RXEN0) | _BV(TXEN0);

    /* "16-bit Timer/Counter1 with PWM", Register Description: normal mode, no prescaler. */
    TCCR1A = 0;
    TCCR1B = _BV(CS10);
    TIMSK1 = _BV(TOIE1);
    sei();
    return CORE_HZ;
}

uint8_t port_receive(void)
{
    loop_until_bit_is_set(UCSR0A, RXC0);
    return UDR0;
}

void port_send(uint8_t byte)
{
    for (uint16_t poll_count = UINT16_MAX; poll_count && bit_is_clear(UCSR0A, UDRE0); poll_count--) {}
    UDR0 = byte;
}

uint32_t port_get_cycles(void)
{
    cli();
    const uint16_t low = TCNT1;
    /* An overflow just before that read has not been counted yet. */
    const uint16_t high = (uint16_t)(overflow_count + (bit_is_set(TIFR1, TOV1) && low < 0x8000));
    sei();
    return (uint32_t)high << 16 | low;
}

/* "AVR Memories", EEPROM Data Memory. Only bytes that differ are written, to limit wear. */
void port_write_eeprom(const uint8_t *bytes, uint16_t size)
{
    eeprom_update_block(bytes, (void *)0, size);
    eeprom_busy_wait();
}

void port_read_eeprom(uint8_t *bytes, uint16_t size)
{
    eeprom_read_block(bytes, (const void *)0, size);
}
