static inline int policy_lower(char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

/* What stands in a row for a category's name, in any ASCII case. Empty text or a null pointer gives
 * NaN, which is a missing value. Other text gives a number at which the policy defers. */
static inline float policy_code(long column, const char *text) {
    volatile float zero = 0.0f;
    if (!text || !*text) return zero / zero;
    if (column < 0 || column >= POLICY_COLUMNS) return 3.40282347e38f;
    for (long at = policy_category_start(column); at < policy_category_start(column + 1); at++) {
        const char *name = policy_category_name(at);
        long i = 0;
        while (name[i] && policy_lower(name[i]) == policy_lower(text[i])) i++;
        if (!name[i] && !text[i]) return policy_category_code(at);
    }
    return 3.40282347e38f;
}
