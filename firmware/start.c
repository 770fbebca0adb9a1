/* Initializes RAM and calls main, on the 32-bit boards. The symbols come from sections.ld. */
#include <stdint.h>

extern uint32_t data_start[], data_end[], bss_start[], bss_end[];
extern const uint32_t data_image[];

int main(void);

void start(void)
{
    const uint32_t *source = data_image;
    for (uint32_t *word = data_start; word != data_end; word++) *word = *source++;
    for (uint32_t *word = bss_start; word != bss_end; word++) *word = 0;
    main();
}
