// The short causal depthwise convolution.
#include "backends/cpu/kernels.h"
#include "base/numbers.h"
#include "ops/view.h"

// A task takes a strip of channels through a batch of rows at a time, which stays in cache.
enum { STRIP = 256, BATCH = 16, USUAL_KERNEL_SIZE = 4 };

typedef struct {
    const moe_cpu *cpu;
    moe_view out, in;
    moe_convolution how;
    size_t history; // rows of state
} convolution;

// Input `step` of a span, counted from the oldest one that its state holds.
static const float *input_at(const convolution *op, const moe_span *span, size_t step,
                             size_t channel) {
    static const float silence[STRIP];
    if (step >= op->history)
        return moe_view_at(op->in, span->first_row + step - op->history, 0) + channel;
    if (span->position == 0)
        return silence;
    const float *history = (const float *)((const char *)span->recurrent + op->how.state_offset);
    return history + step * op->in.width + channel;
}

MOE_INLINE void gather(float *restrict to, const float *from, size_t stride, size_t count) {
    for (size_t i = 0; i < count; i++)
        to[i] = from[i * stride];
}

// Taps are counted from the oldest input.
static void gather_weights(float *to, const convolution *op, size_t tap, size_t channel,
                           size_t width) {
    const float *weights = op->how.weights;
    size_t size = op->how.kernel_size;
    if (op->how.newest_first)
        gather(to, weights + (size - 1 - tap) * op->in.width + channel, 1, width);
    else if (size == USUAL_KERNEL_SIZE) // a constant stride lets the compiler use shuffles
        gather(to, weights + channel * size + tap, USUAL_KERNEL_SIZE, width);
    else
        gather(to, weights + channel * size + tap, size, width);
}

static void add_row_weights(float *to, const float *weights, const convolution *op, size_t row,
                            size_t tap, size_t channel, size_t width) {
    size_t head_width = op->in.width / op->how.row_weights.heads;
    size_t index = op->how.newest_first ? op->how.kernel_size - 1 - tap : tap;
    for (size_t i = 0; i < width;) {
        size_t head = (channel + i) / head_width;
        float addend = moe_view_at(op->how.row_weights, row, head)[index];
        for (size_t end = moe_min((head + 1) * head_width - channel, width); i < end; i++)
            to[i] = weights[i] + addend;
    }
}

static void finish_row(const convolution *op, float *out, const float *sums, size_t channel,
                       size_t width) {
    const float *bias = op->how.bias;
    bool silu = op->how.silu;
    for (size_t i = 0; i < width; i += MOE_REG_LANES) {
        moe_reg x = moe_reg_load(sums + i);
        if (bias)
            x += moe_reg_load_part(bias + channel + i, width - i);
        moe_reg_store_part(out + channel + i, silu ? moe_reg_silu(x) : x, width - i);
    }
}

static void convolve_batch(const convolution *op, const moe_span *span, size_t first, size_t rows,
                           size_t channel, size_t width) {
    float sums[BATCH][STRIP], shared[STRIP] = {0}, own[STRIP];
    const float *weights = op->how.row_weights.data ? memset(own, 0, sizeof own) : shared;
    memset(sums, 0, rows * sizeof sums[0]);
    for (size_t tap = 0; tap < op->how.kernel_size; tap++) {
        gather_weights(shared, op, tap, channel, width);
        for (size_t row = 0; row < rows; row++) {
            if (weights == own)
                add_row_weights(own, shared, op, span->first_row + first + row, tap, channel,
                                width);
            const float *in = input_at(op, span, first + row + tap * op->how.dilation, channel);
            for (size_t i = 0; i < width; i += MOE_REG_LANES)
                moe_reg_store(&sums[row][i], moe_reg_fma(moe_reg_load(weights + i),
                                                         moe_reg_load_part(in + i, width - i),
                                                         moe_reg_load(&sums[row][i])));
        }
    }
    for (size_t row = 0; row < rows; row++)
        finish_row(op, moe_view_at(op->out, span->first_row + first + row, 0), sums[row], channel,
                   width);
}

static void convolve_strip(void *context, size_t index, size_t thread) {
    (void)thread;
    const convolution *op = context;
    const moe_span *span = &op->cpu->spans[index % op->cpu->span_count];
    size_t channel = index / op->cpu->span_count * STRIP,
           width = moe_min(STRIP, op->in.width - channel);
    for (size_t row = 0; row < span->rows; row += BATCH)
        convolve_batch(op, span, row, moe_min(BATCH, span->rows - row), channel, width);
    for (size_t step = 0; step < op->history; step++) {
        float *history = (float *)((char *)span->next_recurrent + op->how.state_offset);
        memcpy(history + step * op->in.width + channel,
               input_at(op, span, span->rows + step, channel), width * sizeof(float));
    }
}

void MOE_CPU_OP(convolve)(moe_backend *backend, moe_view out, moe_view in,
                          const moe_convolution *how) {
    convolution op = {moe_cpu_of(backend), out, in, *how, (how->kernel_size - 1) * how->dilation};
    moe_pool_run(op.cpu->pool, moe_ceil_div(in.width, STRIP) * op.cpu->span_count, convolve_strip,
                 &op);
}
