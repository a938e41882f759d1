static inline int policy_finite(const float *x, long count) {
    for (long i = 0; i < count; i++) {
        if (!(x[i] >= -3.40282347e38f && x[i] <= 3.40282347e38f)) return 0;
    }
    return 1;
}

/* A row of raw values, as floats or as bytes. Given more than one channel, its pixels are read as
 * planes. */
typedef struct {
    const float *floats;
    const unsigned char *bytes;
    long channels;
} policy_row;

/* One scaled value. */
static inline float policy_value(const policy_row *row, long i) {
    if (row->channels > 1) {
        const long pixels = POLICY_FEATURES / row->channels;
        i = i % pixels * row->channels + i / pixels;
    }
    return policy_scaled(row->bytes ? (float)row->bytes[i] : row->floats[i], i);
}

static inline int policy_row_finite(const policy_row *row) {
    for (long i = 0; i < POLICY_FEATURES; i++) {
        const float value = policy_value(row, i);
        if (!policy_finite(&value, 1)) return 0;
    }
    return 1;
}

static inline void policy_prepare(const policy_row *row, float *y) {
    for (long i = 0; i < POLICY_FEATURES; i++) y[i] = policy_value(row, i);
}

/* The means of rows x columns squares of each plane, of which the first starts at pixel `corner`.
 */
static inline void policy_pool(const policy_row *row, float *y, long pixels, long width,
                               long corner, long window, long rows, long columns, float factor) {
    for (; corner < POLICY_FEATURES; corner += pixels) {
        for (long i = 0; i < rows; i++) {
            for (long j = 0; j < columns; j++) {
                long at = corner + (i * width + j) * window;
                float sum = 0.0f;
                for (long u = 0; u < window; u++, at += width) {
                    for (long v = 0; v < window; v++) sum += policy_value(row, at + v);
                }
                *y++ = policy_times(sum, factor);
            }
        }
    }
}

/* A layer's weights start at `w`, among the floats or the int8s. Its biases start at `b` among the
 * floats, and int8 weights have their scales after those. */
static inline float policy_weight(long w, int int8) {
    return int8 ? policy_int8(w) : policy_float(w);
}

/* An output, from its eight partial sums. */
static inline float policy_output(const float *s, long b, int int8, long outputs) {
    const float sum = ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
    return (int8 ? policy_times(sum, policy_float(b + outputs)) : sum) + policy_float(b);
}

/* Where GCC or Clang has vectors, they hold the eight sums, and several outputs share each load of
 * the inputs. An empty asm then keeps a product from being fused. */
#if defined(__GNUC__) && !defined(__OPTIMIZE_SIZE__) && \
    (defined(__x86_64__) && defined(__SSE2__) || defined(__aarch64__) && defined(__ARM_NEON))
#if defined(__AVX__)
#define POLICY_LANES 8
#else
#define POLICY_LANES 4
#endif
#define POLICY_UNITS 4
#define POLICY_UNROLL _Pragma("GCC unroll 8")
typedef float policy_lanes __attribute__((vector_size(4 * POLICY_LANES)));

static inline policy_lanes policy_products(policy_lanes a, policy_lanes b) {
    policy_lanes products = a * b;
#if defined(__aarch64__)
    __asm__("" : "+w"(products));
#else
    __asm__("" : "+x"(products));
#endif
    return products;
}
#else
#define POLICY_LANES 1
#define POLICY_UNITS 1
#define POLICY_UNROLL
#define policy_products policy_times
typedef float policy_lanes;
#endif

typedef union {
    policy_lanes whole;
    float lanes[POLICY_LANES];
} policy_vector;

typedef union {
    policy_lanes parts[8 / POLICY_LANES];
    float lanes[8];
} policy_sums;

static inline void policy_linear(const float *x, float *y, long w, long b, int int8, long inputs,
                                 long outputs) {
    const int units = outputs < POLICY_UNITS ? (int)outputs : POLICY_UNITS;
    for (long first = 0; first < outputs; first += units) {
        /* The last outputs may overlap those before them. */
        const long o = first + units > outputs ? outputs - units : first;
        policy_sums sums[POLICY_UNITS];
        policy_vector weights, values;
        POLICY_UNROLL
        for (int lane = 0; lane < POLICY_LANES; lane++) values.lanes[lane] = 0.0f;
        POLICY_UNROLL
        for (int at = 0; at < POLICY_UNITS * 8 / POLICY_LANES; at++) {
            sums[at % POLICY_UNITS].parts[at / POLICY_UNITS] = values.whole;
        }
        for (long eight = 0; eight < inputs / 8 * 8; eight += 8) {
            POLICY_UNROLL
            for (int part = 0; part < 8 / POLICY_LANES; part++) {
                const long i = eight + part * POLICY_LANES;
                POLICY_UNROLL
                for (int lane = 0; lane < POLICY_LANES; lane++) values.lanes[lane] = x[i + lane];
                POLICY_UNROLL
                for (int u = 0; u < units; u++) {
                    POLICY_UNROLL
                    for (int lane = 0; lane < POLICY_LANES; lane++) {
                        weights.lanes[lane] = policy_weight(w + (o + u) * inputs + i + lane, int8);
                    }
                    sums[u].parts[part] += policy_products(weights.whole, values.whole);
                }
            }
        }
        POLICY_UNROLL
        for (int u = 0; u < units; u++) {
            POLICY_UNROLL
            for (int lane = 0; lane < (int)(inputs % 8); lane++) {
                const long i = inputs / 8 * 8 + lane;
                sums[u].lanes[lane] +=
                    policy_times(policy_weight(w + (o + u) * inputs + i, int8), x[i]);
            }
            y[o + u] = policy_output(sums[u].lanes, b + o + u, int8, outputs);
        }
    }
}

/* The same straight from the row, for which it needs eight sums for each output and no copy. */
static inline void policy_linear_of_row(const policy_row *row, float *y, long w, long b, int int8,
                                        float *sums, long outputs) {
    for (long i = 0; i < 8 * outputs; i++) sums[i] = 0.0f;
    for (long i = 0; i < POLICY_FEATURES; i++) {
        const float value = policy_value(row, i);
        for (long o = 0; o < outputs; o++) {
            const float weight = policy_weight(w + o * POLICY_FEATURES + i, int8);
            sums[8 * o + (i & 7)] += policy_times(weight, value);
        }
    }
    for (long o = 0; o < outputs; o++) y[o] = policy_output(sums + 8 * o, b + o, int8, outputs);
}

static inline void policy_conv(const float *x, float *y, long w, long b, int int8, long channels,
                               long height, long width, long filters, long window_rows, long window,
                               long stride) {
    for (long f = 0; f < filters; f++) {
        const float bias = policy_float(b + f);
        for (long i = 0; i + window_rows <= height; i += stride) {
            for (long j = 0; j + window <= width; j += stride) {
                long tap = w + f * channels * window_rows * window;
                float sum = int8 ? 0.0f : bias;
                for (long c = 0; c < channels; c++) {
                    for (long u = 0; u < window_rows; u++) {
                        const float *line = x + (c * height + i + u) * width + j;
                        for (long v = 0; v < window; v++) {
                            sum += policy_times(policy_weight(tap++, int8), line[v]);
                        }
                    }
                }
                *y++ = int8 ? policy_times(sum, policy_float(b + filters + f)) + bias : sum;
            }
        }
    }
}

/* NaN gets through. */
static inline float policy_larger(float best, float value) {
    return value > best || !(value >= value) ? value : best;
}

static inline void policy_relu(const float *x, float *y, long count) {
    for (long i = 0; i < count; i++) y[i] = policy_larger(0.0f, x[i]);
}

/* A window has two columns, and one row or two. */
static inline void policy_relu_pool(const float *x, float *y, long channels, long height,
                                    long width, long window_rows) {
    const long below = (window_rows - 1) * width;
    for (long c = 0; c < channels; c++) {
        for (long i = 0; i + window_rows <= height; i += window_rows) {
            for (long j = 0; j + 1 < width; j += 2) {
                const float *at = x + (c * height + i) * width + j;
                const float upper = policy_larger(policy_larger(0.0f, at[0]), at[1]);
                *y++ = policy_larger(policy_larger(upper, at[below]), at[below + 1]);
            }
        }
    }
}

static inline void policy_mean(const float *x, float *y, long channels, long pixels) {
    for (long c = 0; c < channels; c++) {
        float sum = 0.0f;
        for (long i = 0; i < pixels; i++) sum += *x++;
        y[c] = sum / (float)pixels;
    }
}

static inline void policy_contrast(const float *x, float *y, long pairs) {
    for (long i = 0; i < pairs; i++) y[i] = x[2 * i + 1] - x[2 * i];
}
