/* Each scale is a power of 2, and each centre a number of quarters of its unit. */
static inline float policy_scale(long column) {
    const long exponent = policy_exponent(column);
    float scale = 1.0f, factor = exponent < 0 ? 0.5f : 2.0f;
    for (long left = exponent < 0 ? -exponent : exponent; left > 0; left /= 2, factor *= factor) {
        if (left % 2) scale *= factor;
    }
    return scale;
}

static inline float policy_centre(long column) {
    return (float)policy_quarter_count(column) * 0.25f / policy_scale(column);
}
