/* The float baseline: a conventional hand-written tanh network, with loops over weight tables.
 *
 * speed_baselines.py prepends the sizes and the tables.
 */
#define FEATURE_COUNT (INPUTS + UNIT_COUNT)

typedef struct {
    float z[FEATURE_COUNT]; /* inputs, then units */
} net_state;

/* tanh by Lambert's continued fraction, truncated at an error of about 1e-4. Much faster than tanhf. */
static inline float apply_activation(float s)
{
    const float square = s * s;
    if (square > 24.0f) return s < 0 ? -1.0f : 1.0f;
    const float numerator = ((square + 378.0f) * square + 17325.0f) * square + 135135.0f;
    const float denominator = ((28.0f * square + 3150.0f) * square + 62370.0f) * square + 135135.0f;
    return s * numerator / denominator;
}

static inline void net_init(net_state *s)
{
    for (int j = 0; j < FEATURE_COUNT; j++) s->z[j] = 0;
}

static inline void net_step(net_state *s, const float *in, float *out)
{
    float next_state[UNIT_COUNT];
    for (int k = 0; k < INPUTS; k++) s->z[k] = in[k];
    for (int i = 0; i < UNIT_COUNT; i++) {
        float accumulator = unit_biases[i];
        for (int j = 0; j < FEATURE_COUNT; j++) accumulator += unit_weights[i][j] * s->z[j];
        next_state[i] = apply_activation(accumulator);
    }
    for (int i = 0; i < UNIT_COUNT; i++) s->z[INPUTS + i] = next_state[i];
    for (int o = 0; o < OUTPUTS; o++) {
        float accumulator = output_biases[o];
        for (int j = 0; j < FEATURE_COUNT; j++) accumulator += output_weights[o][j] * s->z[j];
        out[o] = accumulator;
    }
}
