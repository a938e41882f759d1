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

/* The floats start with each column's centre and scale, or with one pair for all. */
static inline float policy_scaled(float value, long column) {
    const long at = POLICY_SCALINGS > 1 ? 2 * column : 0;
    const float centred = value - policy_float(at);
    return policy_times(centred, policy_float(at + 1));
}
