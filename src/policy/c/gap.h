/* The first largest head, and the largest of the others. */
static inline int policy_top_two(const float *heads, int count, float *second) {
    int top = 0;
    *second = -3.40282347e38f;
    for (int c = 1; c < count; c++) {
        if (heads[c] > heads[top]) top = c;
    }
    for (int c = 0; c < count; c++) {
        if (c != top && heads[c] > *second) *second = heads[c];
    }
    return top;
}

/* The first largest head. Its confidence is its lead. */
static inline int policy_gap(const float *heads, int count, float *confidence) {
    float second;
    const int top = policy_top_two(heads, count, &second);
    *confidence = heads[top] - second;
    return top;
}
