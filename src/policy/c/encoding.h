/* The table has each column's first feature and its kind, and then a constant for each feature. */
static inline long policy_first_feature(long column) {
    return (long)policy_encoding(2 * column);
}

/* Writes a column's features. Gives 0 if its value is one that training never saw. */
static inline int policy_encode(long column, float x, float *y) {
    const long first = policy_first_feature(column), kind = (long)policy_encoding(2 * column + 1);
    const long fills = kind % 2, count = policy_first_feature(column + 1) - first - fills;
    const int missing = !(x >= x);
    int known = missing ? (int)fills : kind < 2;
    for (long i = 0; i < count; i++) {
        const float constant = policy_encoding(2 * POLICY_COLUMNS + 1 + first + i);
        const int same = x >= constant && x <= constant;
        y[i] = kind < 2 ? (missing ? constant : x) : (float)same;
        known |= same;
    }
    if (fills) y[count] = (float)missing;
    return known;
}
