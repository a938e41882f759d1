/* The scores need all 53 bits: fewer would move rows across a gate, and let infinities through. */
#if defined(__DBL_MANT_DIG__) && __DBL_MANT_DIG__ < 53
#error "A cascade needs a 64-bit double. With avr-gcc 10 or later, compile with -mdouble=64."
#endif
typedef char policy_needs_a_64_bit_double[sizeof(double) >= 8 ? 1 : -1];

static inline double policy_product(double a, double b) {
    POLICY_ROUNDED double product = a * b;
    return product;
}

static inline int policy_finite(double x) {
    return x >= -1.7976931348623157e308 && x <= 1.7976931348623157e308;
}

/* For x <= 0. */
static inline double policy_exp(double x) {
    if (x < -60.0) return 0.0;
    int halvings = (int)(0.5 - policy_product(x, 1.4426950408889634));
    double r = x + policy_product((double)halvings, 0.693359375), power = 1.0;
    r -= policy_product((double)halvings, 2.1219444005469058e-4);
    for (int n = 13; n > 0; n--) power = 1.0 + policy_product(r / (double)n, power);
    for (double factor = 0.5; halvings > 0; halvings /= 2, factor *= factor) {
        if (halvings % 2) power *= factor;
    }
    return power;
}

/* The weights start at `w` among the doubles, and the bias follows them. */
static inline double policy_score(long w, const float *read, long count) {
    double sum = 0.0;
    for (long i = 0; i < count; i++) sum += policy_product(policy_double(w + i), (double)read[i]);
    return sum + policy_double(w + count);
}

/* One row on its way through the cascade. */
typedef struct {
    int stage;   /* The sensors read so far, which is also the index of the next. */
    int answer;  /* What policy_step last gave. */
    double cost; /* Of the sensors read so far. */
    long count;
    float read[POLICY_READINGS];
} policy_state;

static inline void policy_start(policy_state *state) {
    state->stage = 0;
    state->answer = POLICY_MORE;
    state->cost = 0.0;
    state->count = 0;
}

/* Classifies what has been read, and asks the gate. */
static inline int policy_judge(const policy_state *state, int k) {
    long w = policy_stage_starts[k];
    const long count = state->count;
    double logits[POLICY_CLASSES], best = 0.0, sum = 0.0;
    int top = 0;
    for (int c = 0; c < policy_stage_logits[k]; c++, w += count + 1) {
        logits[c] = policy_score(w, state->read, count);
        if (!policy_finite(logits[c])) return POLICY_DEFER;
        if (c == 0 || logits[c] > best) {
            best = logits[c];
            top = c;
        }
    }
    if (k + 1 == POLICY_SENSORS) return top;
    for (int c = 0; c < policy_stage_logits[k]; c++) sum += policy_exp(logits[c] - best);
    const double gate = policy_score(w, state->read, count) +
                        policy_product(policy_double(w + count + 1), 1.0 / sum);
    if (!policy_finite(gate)) return POLICY_DEFER;
    return gate > 0.0 ? POLICY_MORE : top;
}

/* Takes the raw values from `x`: a whole row, or else only the next sensor's. */
static inline int policy_advance(policy_state *state, const float *x, int whole_row) {
    const int k = state->stage;
    if (state->answer != POLICY_MORE || k >= POLICY_SENSORS) return state->answer;
    int known = 1;
    for (long i = 0; i < policy_sensor_widths[k]; i++) {
        const long column = policy_sensor_columns[k][i];
        known &= policy_encode(column, x[whole_row ? column : i], state->read + state->count);
        for (long f = policy_first_feature(column); f < policy_first_feature(column + 1); f++) {
            state->read[state->count] = policy_scaled(state->read[state->count], f);
            state->count++;
        }
    }
    state->stage++;
    state->cost += policy_sensor_costs[k];
    state->answer = known ? policy_judge(state, k) : POLICY_DEFER;
    return state->answer;
}

/* Takes the raw values of the sensor `state->stage`, in the order of its policy_sensor_columns.
 * Gives POLICY_MORE if the next sensor is wanted, and otherwise what policy_decide would. */
static inline int policy_step(policy_state *state, const float *values) {
    return policy_advance(state, values, 0);
}

/* As policy_decide, with how many sensors it read and what they cost. Either may be null. */
static inline int policy_decide_staged(const float *x, int *stage, double *cost) {
    policy_state state;
    policy_start(&state);
    while (policy_advance(&state, x, 1) == POLICY_MORE) continue;
    if (stage) *stage = state.stage;
    if (cost) *cost = state.cost;
    return state.answer;
}

/* The class's index, or -1 where a value that it reads, or a score, is NaN or infinite. */
static inline int policy_decide(const float *x) {
    return policy_decide_staged(x, 0, 0);
}
