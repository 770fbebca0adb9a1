/* The test harness. Each function runs one of a header's public functions over a batch of rows.
 *
 * The build includes the header first. It defines STATE, INPUTS and OUTPUTS, and for each function NAME_x of
 * the header the macro X as its full name. The table in esngen/verify/runner.py has a row for each function
 * here. They all have the same signature, so that every runner calls them in the same way.
 */

/* The manifest determines the buffer sizes, and a header with other sizes would overrun them. */
#if !(SIZES_MATCH)
#error "its sizes differ from those in its manifest; export again"
#endif

static STATE state;

/* Fills the state with a pattern first, to expose any field that INIT does not set. */
void init_rows(int32_t row_count, const void *in, void *out)
{
    volatile unsigned char *bytes = (volatile unsigned char *)&state;
    for (unsigned i = 0; i < sizeof state; i++) bytes[i] = 0xAA;
    INIT(&state);
    (void)row_count, (void)in, (void)out;
}

void step_rows(int32_t row_count, const float *in, float *out)
{
    for (; row_count > 0; row_count--, in += INPUTS, out += OUTPUTS) STEP(&state, in, out);
}

#ifdef STEP_Q
void step_q_rows(int32_t row_count, const int16_t *in, int16_t *out)
{
    for (; row_count > 0; row_count--, in += INPUTS, out += OUTPUTS) STEP_Q(&state, in, out);
}
#endif

#ifdef QUANTIZE
void quantize_rows(int32_t row_count, const float *in, int16_t *out)
{
    for (; row_count > 0; row_count--, in += INPUTS, out += INPUTS) QUANTIZE(in, out);
}
#endif

#ifdef QUANTIZE_INT
void quantize_int_rows(int32_t row_count, const int32_t *in, int16_t *out)
{
    for (; row_count > 0; row_count--, in += INPUTS, out += INPUTS) QUANTIZE_INT(in, out);
}
#endif

#ifdef LEARN
/* An input row holds the inputs, then the targets. */
void learn_rows(int32_t row_count, const float *in, float *out)
{
    for (; row_count > 0; row_count--, in += INPUTS + OUTPUTS, out += OUTPUTS) {
        STEP(&state, in, out);
        LEARN(&state, in + INPUTS);
    }
}
#endif

#ifdef RESET
void reset_rows(int32_t row_count, const void *in, void *out)
{
    RESET(&state);
    (void)row_count, (void)in, (void)out;
}
#endif

#ifdef SAVE
void save_rows(int32_t row_count, const void *in, uint8_t *blob)
{
    SAVE(&state, blob);
    (void)row_count, (void)in;
}
#endif

#ifdef LOAD
void load_rows(int32_t row_count, const uint8_t *blob, uint8_t *is_accepted)
{
    *is_accepted = (uint8_t)LOAD(&state, blob, BLOB_BYTES);
    (void)row_count;
}
#endif

#ifdef LEARN_Q
void learn_q_rows(int32_t row_count, const int16_t *in, int16_t *out)
{
    for (; row_count > 0; row_count--, in += INPUTS + OUTPUTS, out += OUTPUTS) {
        STEP_Q(&state, in, out);
        LEARN_Q(&state, in + INPUTS);
    }
}
#endif

#ifdef CHECK_INPUTS
void check_inputs_rows(int32_t row_count, const float *in, int16_t *counts)
{
    for (; row_count > 0; row_count--, in += INPUTS) *counts++ = (int16_t)CHECK_INPUTS(in);
}
#endif

#ifdef CHECK_INPUTS_Q
void check_inputs_q_rows(int32_t row_count, const int16_t *in, int16_t *counts)
{
    for (; row_count > 0; row_count--, in += INPUTS) *counts++ = (int16_t)CHECK_INPUTS_Q(in);
}
#endif

#ifdef CORRECT_STATE
/* An input row holds the inputs, then the measured outputs. */
void correct_state_rows(int32_t row_count, const float *in, float *out)
{
    for (; row_count > 0; row_count--, in += INPUTS + OUTPUTS, out += OUTPUTS) {
        STEP(&state, in, out);
        CORRECT_STATE(&state, in + INPUTS);
    }
}
#endif

#ifdef CORRECT_STATE_Q
void correct_state_q_rows(int32_t row_count, const int16_t *in, int16_t *out)
{
    for (; row_count > 0; row_count--, in += INPUTS + OUTPUTS, out += OUTPUTS) {
        STEP_Q(&state, in, out);
        CORRECT_STATE_Q(&state, in + INPUTS);
    }
}
#endif
