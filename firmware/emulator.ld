/* The memory map of an emulated 32-bit core. esngen/verify/unicorn_runner.py maps the same addresses. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x08000000, LENGTH = 16M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 1M
}
rows_in = 0x30000000;
rows_out = 0x31000000;
_start = ORIGIN(FLASH); /* the emulator calls functions by name */
SECTIONS {
    .text : { KEEP(*(.text.*_rows .text.metered_*)) *(.text .text.* .rodata .rodata.* .srodata .srodata.*) } > FLASH
    .data : { *(.data .data.* .sdata .sdata.*) } > RAM
    .bss (NOLOAD) : { *(.bss .bss.* .sbss .sbss.* COMMON) } > RAM
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame*) }
}
