/* The RP2040's second boot stage (RP2040 Datasheet, 2.8.1, "Processor Controlled Boot Sequence").
 *
 * The boot ROM copies the first 256 bytes of flash to RAM, and runs them if the last four are the CRC of
 * the rest, which the build fills in. They map the flash for execution and enter the program, whose vector
 * table follows. The standard read command 03h is slow, but every flash chip supports it.
 */
    .syntax unified
    .thumb

/* 4.10.13, the SSI's "List of Registers" */
    .equ SSI, 0x18000000
    .equ CTRLR0, 0x00
    .equ CTRLR1, 0x04
    .equ SSIENR, 0x08
    .equ BAUDR, 0x14
    .equ SPI_CTRLR0, 0xF4
    .equ WORD_READS, (31 << 16) | (3 << 8)                 /* DFS_32: 32 bits; TMOD: EEPROM read */
    .equ READ_COMMAND, (0x03 << 24) | (2 << 8) | (6 << 2)  /* XIP_CMD; INST_L: 8 bits; ADDR_L: 24 bits */
    .equ CLOCK_DIVISOR, 4                                  /* 31 MHz; the W25Q16JV allows 03h 50 MHz */

/* 2.4.8, the Cortex-M0+'s "List of Registers" */
    .equ VTOR, 0xE000ED08
    .equ VECTORS, 0x10000100

    .macro write_register address, value
    ldr r0, =\address
    ldr r1, =\value
    str r1, [r0]
    .endm

    .section .boot2, "ax"
    write_register SSI+SSIENR, 0 /* its settings change only while it is disabled */
    write_register SSI+CTRLR0, WORD_READS
    write_register SSI+CTRLR1, 0 /* one word for each read */
    write_register SSI+SPI_CTRLR0, READ_COMMAND
    write_register SSI+BAUDR, CLOCK_DIVISOR
    write_register SSI+SSIENR, 1

    write_register VTOR, VECTORS
    ldr r2, [r1]
    ldr r3, [r1, #4]
    msr msp, r2
    bx r3
    .ltorg

    .org 256
