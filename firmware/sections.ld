/* The memory layout of the 32-bit boards. The build defines flash_start, ram_start and stack_top.
 * No region has a length: the build measures the image, so that it can report the size of an oversized one.
 */
ENTRY(reset)
SECTIONS {
    .text flash_start : {
        KEEP(*(.boot2))
        KEEP(*(.vectors))
        *(.text .text.* .rodata .rodata.* .srodata .srodata.*)
        . = ALIGN(4);
    }
    .data ram_start : AT(ADDR(.text) + SIZEOF(.text)) {
        data_start = .;
        *(.data .data.* .sdata .sdata.*)
        . = ALIGN(4);
        data_end = .;
    }
    data_image = LOADADDR(.data);
    .bss (NOLOAD) : ALIGN(4) {
        bss_start = .;
        *(.bss .bss.* .sbss .sbss.* COMMON)
        . = ALIGN(4);
        bss_end = .;
    }
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame*) }
}
