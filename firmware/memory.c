/* Compilers may emit calls to these functions, and the 32-bit builds link no C library. */
#include <stddef.h>

void *memset(void *destination, int value, size_t size)
{
    volatile unsigned char *output = destination;
    while (size--) *output++ = (unsigned char)value;
    return destination;
}

void *memcpy(void *destination, const void *source, size_t size)
{
    volatile unsigned char *output = destination;
    const unsigned char *input = source;
    while (size--) *output++ = *input++;
    return destination;
}
