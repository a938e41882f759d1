/* The bits of a column's kind. Its codes are listed unless they count from 0. */
#define POLICY_FILLS 1
#define POLICY_GIVES_VALUE 2
#define POLICY_GIVES_MISSING 4
#define POLICY_LISTS_CODES 8
#define POLICY_GIVES_EVERY_CODE 16
#define POLICY_GUARDED 32

/* Writes the features of one of the columns that are read. Gives 0 if its value is one that
 * training never saw. A column's constants are any fill, any codes, and then its steps. */
static inline int policy_encode(long at, float x, float *y) {
    const long kind = policy_kind(at), categories = policy_category_count(at);
    const int missing = !(x >= x);
    float *end = y + (policy_first_feature(at + 1) - policy_first_feature(at));
    long constant = policy_first_constant(at);
    int known = missing ? (kind & POLICY_FILLS) != 0
                        : !categories && x >= -3.40282347e38f && x <= 3.40282347e38f;
    if (!categories && (kind & POLICY_FILLS)) {
        if (missing) x = policy_constant(constant);
        constant++;
    }
    if (kind & POLICY_GIVES_VALUE) *y++ = x;
    if (kind & POLICY_GIVES_MISSING) *--end = (float)missing;
    for (long i = 0; i < categories; i++) {
        const float code = kind & POLICY_LISTS_CODES ? policy_constant(constant++) : (float)i;
        const int same = x >= code && x <= code;
        if (kind & POLICY_GIVES_EVERY_CODE) *y++ = (float)same;
        known |= same;
    }
    while (y < end) {
        const float step = policy_constant(constant++);
        *y++ = (float)(categories ? x >= step && x <= step : x > step);
    }
    return known;
}
