/* For x <= 0. */
static inline float policy_exp(float x) {
    if (x < -60.0f) return 0.0f;
    const float rounded = 0.5f - policy_times(x, 1.44269502f);
    int halvings = (int)rounded;
    float r = x + policy_times((float)halvings, 0.693359375f), power = 1.0f;
    r -= policy_times((float)halvings, 2.12194442e-4f);
    for (int n = 7; n > 0; n--) power = 1.0f + policy_times(r / (float)n, power);
    for (float factor = 0.5f; halvings > 0; halvings /= 2, factor *= factor) {
        if (halvings % 2) power *= factor;
    }
    return power;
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
    for (int c = 0; c < count; c++) {
        if (c != top) sum += policy_exp(heads[c] - second);
    }
    const float lead = heads[top] - second;
    *confidence = lead - policy_ln(sum);
    return top;
}
