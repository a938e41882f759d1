/* Replaces each x <= 0 by its exponential. */
static inline void policy_exp(policy_vector *x) {
    policy_vector r, power, divisor;
    POLICY_UNROLL
    for (int lane = 0; lane < POLICY_LANES; lane++) {
        const int is_tiny = x->lanes[lane] < -60.0f;
        const float value = is_tiny ? -60.0f : x->lanes[lane];
        const float rounded = 0.5f - policy_times(value, 1.44269502f);
        const int halvings = (int)rounded, third = halvings / 3;
        const float rest = value + policy_times((float)halvings, 0.693359375f);
        r.lanes[lane] = rest - policy_times((float)halvings, 2.12194442e-4f);
        divisor.lanes[lane] =
            (float)(1L << third) * (float)(1L << third) * (float)(1L << (halvings - 2 * third));
        power.lanes[lane] = 1.0f;
        x->lanes[lane] = is_tiny ? 0.0f : 1.0f;
    }
    for (int n = 7; n > 0; n--)
        power.whole = 1.0f + policy_products(r.whole / (float)n, power.whole);
    x->whole *= power.whole / divisor.whole;
}

/* For x >= 1. */
static inline float policy_ln(float x) {
    float halvings = 0.0f, series = 0.0f;
    for (; x > 1.5f; x *= 0.5f) halvings += 1.0f;
    const float below = x - 1.0f, above = x + 1.0f, t = below / above;
    for (int odd = 9; odd > 0; odd -= 2) {
        const float term = 2.0f / (float)odd;
        series = term + policy_times(t * t, series);
    }
    return policy_times(t, series) + policy_times(halvings, 0.693147182f);
}

/* The first largest head. Its confidence is the logit of its probability. */
static inline int policy_softmax(const float *heads, int count, float *confidence) {
    float second, sum = 0.0f;
    const int top = policy_top_two(heads, count, &second);
    for (int first = 0; first < count; first += POLICY_LANES) {
        policy_vector terms;
        for (int lane = 0; lane < POLICY_LANES; lane++) {
            const int c = first + lane;
            terms.lanes[lane] = c < count && c != top ? heads[c] - second : -99.0f;
        }
        policy_exp(&terms);
        for (int lane = 0; lane < POLICY_LANES; lane++) sum += terms.lanes[lane];
    }
    const float lead = heads[top] - second;
    *confidence = lead - policy_ln(sum);
    return top;
}
