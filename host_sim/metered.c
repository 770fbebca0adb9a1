/* The minimal program that uses a header: one state and one call per function, for profiling.
 *
 * The build includes the header first, and defines the functions to call and their SIGNAL type.
 * The linker assigns the two buffers the addresses at which the emulator passes its rows.
 */
extern const SIGNAL rows_in[];
extern SIGNAL rows_out[];

static STATE state;

void metered_init(void) { INIT(&state); }

void metered_step(void) { METERED_STEP(&state, rows_in, rows_out); }

#ifdef METERED_UPDATE /* a function that reads the targets: learn or correct_state */
void metered_update(void) { METERED_UPDATE(&state, rows_in); }
#endif
