/* Fast math reorders sums and drops the tests for NaN, so that decisions can differ. */
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#ifndef POLICY_ALLOW_FAST_MATH
#error "Compile this file with -fno-fast-math, or define POLICY_ALLOW_FAST_MATH."
#endif
#endif

/* Each product passes through a volatile, so that no compiler fuses it with a sum. With
 * -ffp-contract=off you may define POLICY_ROUNDED as nothing, which is faster. */
#ifndef POLICY_ROUNDED
#define POLICY_ROUNDED volatile
#endif

static inline float policy_times(float a, float b) {
    POLICY_ROUNDED float product = a * b;
    return product;
}

#if POLICY_CLIPS
/* Each column that is clipped has its number and its two limits. What is not finite stays so. */
static inline float policy_clipped(float value, long column) {
    long first = 0, end = POLICY_CLIPS;
    while (end - first > 1) {
        const long middle = (first + end) / 2;
        *((long)policy_clip(3 * middle) <= column ? &first : &end) = middle;
    }
    if ((long)policy_clip(3 * first) != column) return value;
    const float low = policy_clip(3 * first + 1), high = policy_clip(3 * first + 2);
    if (value < low && value >= -3.40282347e38f) return low;
    return value > high && value <= 3.40282347e38f ? high : value;
}
#endif

static inline float policy_scaled(float value, long column) {
#if POLICY_CLIPS
    value = policy_clipped(value, column);
#endif
    const float centred = value - policy_centre(column);
    return policy_times(centred, policy_scale(column));
}
