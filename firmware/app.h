/* The application's view of a model. templates/firmware/harness_table.c.jinja defines these objects. */
#ifndef APP_H
#define APP_H

#include <stdint.h>

enum { BUILD_ID_BYTES = 8, BOARD_NAME_BYTES = 12 };

/* A function of host_sim/batch.c, and the size of each row that it reads and writes. */
struct harness_function {
    void (*run)(int32_t row_count, const void *in, void *out);
    uint16_t input_row_bytes, output_row_bytes;
};

struct build_info {
    uint8_t build_id[BUILD_ID_BYTES];
    char board_name[BOARD_NAME_BYTES];
};

extern const struct harness_function harness_functions[];
extern const uint8_t harness_function_count;
extern const struct build_info build_info;

#endif
