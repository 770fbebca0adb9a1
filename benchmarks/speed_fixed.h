/* The fixed-point baseline: a conventional hand-written recurrent network, with loops over weight tables.
 *
 * speed_baselines.py prepends the sizes, the feature macros and the tables.
 *
 *                        default   IS_WIDE
 *   signals              Q15       Q27
 *   unit weights         Q12       Q24
 *   unit accumulator     Q27       Q51
 *   output weights       Q15       Q27
 *   output accumulator   Q30       Q54
 *
 * Inputs, outputs and leak rates are Q15 in both. Accumulators are not protected against overflow.
 */
#if IS_WIDE
typedef int32_t signal_t;
typedef int64_t acc_t;
#define EXTRA_BITS 12
#else
typedef int16_t signal_t;
typedef int32_t acc_t;
#define EXTRA_BITS 0
#endif
#define SIGNAL_BITS (15 + EXTRA_BITS)
#define WEIGHT_BITS (12 + EXTRA_BITS)
#define FEATURE_COUNT (INPUTS + UNIT_COUNT)

typedef struct {
    signal_t z[FEATURE_COUNT + FEEDBACK_COUNT]; /* inputs, units, and the outputs that are fed back */
#if HAS_LEARNING
    int32_t readout[OUTPUTS][FEATURE_COUNT + 1]; /* Q30, with the bias last */
    int16_t last_outputs[OUTPUTS];
#endif
} net_state;

static inline acc_t clamp_symmetric(acc_t value, acc_t limit)
{
    return value >= limit ? limit - 1 : value <= -limit ? 1 - limit : value;
}

#if IS_QUADRATIC
/* c - c |c| / 4, where c is the accumulator clamped to +-2. */
static inline signal_t apply_activation(acc_t accumulator)
{
    const int32_t clamped = (int32_t)clamp_symmetric(accumulator >> WEIGHT_BITS, (acc_t)2 << SIGNAL_BITS);
    const int32_t half_magnitude = (clamped < 0 ? -clamped : clamped) >> 1;
    return (signal_t)(clamped - (signal_t)((acc_t)clamped * half_magnitude >> (SIGNAL_BITS + 1)));
}
#else
/* tanh by linear interpolation in a table of 257 values from -8 to 8. */
static inline signal_t apply_activation(acc_t accumulator)
{
    const int32_t q27_one = INT32_C(1) << 27;
    const int32_t clamped = (int32_t)clamp_symmetric(accumulator >> 2 * EXTRA_BITS, 8 * q27_one);
    const uint32_t position = (uint32_t)clamped * 2 + 0x80000000u; /* table index, UQ8.24 */
    const uint8_t index = (uint8_t)(position >> 24);
    const uint16_t fraction = (uint16_t)(position >> 8); /* UQ0.16 */
    const signal_t base = tanh_table[index], delta = (signal_t)(tanh_table[index + 1] - base);
    return (signal_t)(base + ((acc_t)delta * fraction >> 16));
}
#endif

static inline void net_init(net_state *s)
{
    for (int j = 0; j < FEATURE_COUNT + FEEDBACK_COUNT; j++) s->z[j] = 0;
#if HAS_LEARNING
    for (int o = 0; o < OUTPUTS; o++) {
        for (int j = 0; j < FEATURE_COUNT; j++) s->readout[o][j] = (int32_t)output_weights[o][j] * 32768;
        s->readout[o][FEATURE_COUNT] = output_biases[o];
    }
#endif
}

static inline void net_step_q(net_state *s, const int16_t *in, int16_t *out)
{
    signal_t next_state[UNIT_COUNT];
    for (int k = 0; k < INPUTS; k++) s->z[k] = (signal_t)(in[k] * ((signal_t)1 << EXTRA_BITS));
    for (int i = 0; i < UNIT_COUNT; i++) {
        acc_t accumulator = unit_biases[i];
        for (int j = 0; j < INPUTS; j++) accumulator += (acc_t)unit_weights[i][j] * s->z[j];
        for (int j = INPUTS; j < FEATURE_COUNT + FEEDBACK_COUNT; j++)
            accumulator += (acc_t)unit_weights[i][j] * s->z[j];
        next_state[i] = apply_activation(accumulator);
#if HAS_LEAK
        const signal_t previous = s->z[INPUTS + i];
        next_state[i] = (signal_t)(previous + ((((acc_t)next_state[i] - previous) * leaks[i] + 16384) >> 15));
#endif
    }
    for (int i = 0; i < UNIT_COUNT; i++) s->z[INPUTS + i] = next_state[i];
    for (int o = 0; o < OUTPUTS; o++) {
#if HAS_LEARNING
        acc_t accumulator = s->readout[o][FEATURE_COUNT];
        for (int j = 0; j < FEATURE_COUNT; j++)
            accumulator += (acc_t)(int16_t)(s->readout[o][j] >> 15) * s->z[j];
        s->last_outputs[o] = (int16_t)(accumulator >> 15);
#else
        acc_t accumulator = output_biases[o];
        for (int j = 0; j < FEATURE_COUNT; j++) accumulator += (acc_t)output_weights[o][j] * s->z[j];
#endif
        out[o] = (int16_t)(accumulator >> (SIGNAL_BITS + EXTRA_BITS));
#if FEEDBACK_COUNT
        s->z[FEATURE_COUNT + o] = (signal_t)(accumulator >> SIGNAL_BITS);
#endif
    }
}

#if HAS_LEARNING
/* Normalized LMS at a rate of 1/8, with no protection against overflow or outliers. */
static inline void net_learn_q(net_state *s, const int16_t *target)
{
    int32_t norm = 4096; /* Q12 */
    for (int j = 0; j < FEATURE_COUNT; j++) norm += (int32_t)s->z[j] * s->z[j] >> 18;
    for (int o = 0; o < OUTPUTS; o++) {
        const int16_t gain = (int16_t)(((int32_t)target[o] - s->last_outputs[o]) * 512 / norm); /* Q15 */
        for (int j = 0; j < FEATURE_COUNT; j++) s->readout[o][j] += (int32_t)gain * s->z[j];
        s->readout[o][FEATURE_COUNT] += (int32_t)gain * 32768;
    }
}
#endif
