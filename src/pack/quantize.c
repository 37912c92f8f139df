#include "pack/quantize.h"

#include "base/minifloat.h"

enum { MAX_GROUP = 64, REFITS = 4, LANES = 8 };

static const float LARGEST = 0x1p60F; // its square, summed over a group, is still a float

typedef struct {
    uint16_t scale, bias;
    float error; // squared
    float codes[MAX_GROUP];
} fit;

// In fixed lanes, which the compiler may vectorize without changing the sum.
static float dot(const float *a, const float *b, size_t count) {
    float lanes[LANES] = {0}, total = 0;
    for (size_t i = 0; i < count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] += a[i + lane] * b[i + lane];
    for (size_t lane = 0; lane < LANES; lane++)
        total += lanes[lane];
    return total;
}

// The nearest codes on the grid as it will be stored, that is, after rounding to BF16.
static void round_to_grid(const float *values, size_t count, int top, float scale, float bias,
                          fit *out) {
    scale = moe_from_bf16(out->scale = moe_to_bf16(scale));
    bias = moe_from_bf16(out->bias = moe_to_bf16(bias));
    // Where all values are nearly equal, the bias alone stands for them.
    float inverse = scale > fabsf(bias) * 0x1p-20F + 0x1p-100F ? 1 / scale : 0;
    int codes[MAX_GROUP];
    float errors[MAX_GROUP];
    for (size_t i = 0; i < count; i++) { // two loops, since GCC vectorizes neither as one
        int code = (int)((values[i] - bias) * inverse + 0.5F);
        codes[i] = code < 0 ? 0 : code > top ? top : code;
    }
    for (size_t i = 0; i < count; i++) {
        out->codes[i] = (float)codes[i];
        errors[i] = out->codes[i] * scale + bias - values[i];
    }
    out->error = dot(errors, errors, count);
}

// Starts from the grid that spans the values, then alternates rounding with a least-squares line
// through (code, value), which gives up the extremes for a finer step where that pays.
static bool fit_group(const float *values, size_t count, int top, fit *best) {
    float low = values[0], high = values[0], ones[MAX_GROUP];
    for (size_t i = 0; i < count; i++) {
        if (!(fabsf(values[i]) < LARGEST))
            return false;
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
        ones[i] = 1;
    }
    round_to_grid(values, count, top, (high - low) / (float)top, low, best);
    double n = (double)count, value_sum = dot(values, ones, count);
    for (size_t refit = 0; refit < REFITS; refit++) {
        double code_sum = dot(best->codes, ones, count);
        double spread = n * dot(best->codes, best->codes, count) - code_sum * code_sum;
        if (spread <= 0)
            break;
        double scale = (n * dot(best->codes, values, count) - code_sum * value_sum) / spread;
        fit next;
        round_to_grid(values, count, top, (float)scale, (float)((value_sum - scale * code_sum) / n),
                      &next);
        if (!(next.error < best->error))
            break;
        *best = next;
    }
    return true;
}

bool moe_quantize_row(const float *values, size_t cols, size_t bits, size_t group, uint8_t *codes,
                      uint16_t *scales, uint16_t *biases) {
    for (size_t col = 0; col < cols; col += group) {
        fit best = {0};
        if (!fit_group(values + col, group, (1 << bits) - 1, &best))
            return false;
        *scales++ = best.scale;
        *biases++ = best.bias;
        for (size_t i = 0; i < group; i += 8, codes += bits) { // eight codes fill `bits` bytes
            uint64_t eight = 0;
            for (size_t j = 0; j < 8; j++)
                eight |= (uint64_t)(int)best.codes[i + j] << (j * bits);
            memcpy(codes, &eight, bits);
        }
    }
    return true;
}
