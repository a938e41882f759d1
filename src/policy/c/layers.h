static inline int policy_finite(const float *x, long count) {
    for (long i = 0; i < count; i++) {
        if (!(x[i] >= -3.40282347e38f && x[i] <= 3.40282347e38f)) return 0;
    }
    return 1;
}

/* Scales a row. Given more than one channel, it turns pixels into planes. */
static inline void policy_prepare(const float *x, float *y, long channels) {
    const long pixels = POLICY_COLUMNS / channels;
    for (long i = 0; i < POLICY_COLUMNS; i++) {
        y[i % channels * pixels + i / channels] = policy_scaled(x[i], i);
    }
}

/* In `w` a layer's biases follow its weights. */
static inline void policy_linear(const float *x, float *y, const float *w, long inputs,
                                 long outputs) {
    for (long o = 0; o < outputs; o++) {
        float s[8];
        for (int lane = 0; lane < 8; lane++) s[lane] = 0.0f;
        for (long i = 0; i < inputs; i++) s[i % 8] += policy_times(w[o * inputs + i], x[i]);
        for (int half = 4; half > 0; half /= 2) {
            for (int lane = 0; lane < half; lane++) s[lane] += s[lane + half];
        }
        y[o] = s[0] + w[outputs * inputs + o];
    }
}

static inline void policy_conv(const float *x, float *y, const float *w, long channels, long height,
                               long width, long filters, long window) {
    const long taps = channels * window * window;
    for (long f = 0; f < filters; f++) {
        for (long i = 0; i + window <= height; i++) {
            for (long j = 0; j + window <= width; j++) {
                const float *tap = w + f * taps;
                float sum = w[filters * taps + f];
                for (long c = 0; c < channels; c++) {
                    for (long u = 0; u < window; u++) {
                        const float *line = x + (c * height + i + u) * width + j;
                        for (long v = 0; v < window; v++) sum += policy_times(*tap++, line[v]);
                    }
                }
                *y++ = sum;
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

static inline void policy_relu_pool(const float *x, float *y, long channels, long height,
                                    long width) {
    for (long c = 0; c < channels; c++) {
        for (long i = 0; i + 1 < height; i += 2) {
            for (long j = 0; j + 1 < width; j += 2) {
                const float *at = x + (c * height + i) * width + j;
                const float upper = policy_larger(policy_larger(0.0f, at[0]), at[1]);
                *y++ = policy_larger(policy_larger(upper, at[width]), at[width + 1]);
            }
        }
    }
}

static inline void policy_contrast(const float *x, float *y, long pairs) {
    for (long i = 0; i < pairs; i++) y[i] = x[2 * i + 1] - x[2 * i];
}
