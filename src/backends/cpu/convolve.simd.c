// The short causal convolution of the delta rule and of n-gram embeddings.
#include "backends/cpu/kernels.h"
#include "base/numbers.h"
#include "ops/view.h"

// A task takes a strip of channels through a batch of rows at a time, which stays in cache.
enum { STRIP = 256, BATCH = 16, USUAL_KERNEL_SIZE = 4 };

typedef struct {
    const moe_cpu *cpu;
    moe_view out, in;
    const float *weights;
    size_t kernel_size, dilation, history, state_offset;
} convolution;

// Input `step` of a span, counted from the oldest one that its state holds.
static const float *input_at(const convolution *op, const moe_span *span, size_t step,
                             size_t channel) {
    static const float silence[STRIP];
    if (step >= op->history)
        return moe_view_at(op->in, span->first_row + step - op->history, 0) + channel;
    if (span->position == 0)
        return silence;
    const float *history = (const float *)((const char *)span->recurrent + op->state_offset);
    return history + step * op->in.width + channel;
}

MOE_INLINE void gather(float *restrict to, const float *from, size_t stride, size_t count) {
    for (size_t i = 0; i < count; i++)
        to[i] = from[i * stride];
}

static void convolve_batch(const convolution *op, const moe_span *span, size_t first, size_t rows,
                           size_t channel, size_t width) {
    float sums[BATCH][STRIP], weights[STRIP] = {0};
    memset(sums, 0, rows * sizeof sums[0]);
    for (size_t aux_index = 0; aux_index < op->kernel_size; aux_index++) {
        const float *from = op->weights + channel * op->kernel_size + aux_index;
        if (op->kernel_size ==
            USUAL_KERNEL_SIZE) // a constant stride lets the compiler use shuffles
            gather(weights, from, USUAL_KERNEL_SIZE, width);
        else
            gather(weights, from, op->kernel_size, width);
        for (size_t row = 0; row < rows; row++) {
            const float *in = input_at(op, span, first + row + aux_index * op->dilation, channel);
            for (size_t i = 0; i < width; i += MOE_REG_LANES)
                moe_reg_store(&sums[row][i], moe_reg_fma(moe_reg_load(weights + i),
                                                         moe_reg_load_part(in + i, width - i),
                                                         moe_reg_load(&sums[row][i])));
        }
    }
    for (size_t row = 0; row < rows; row++) {
        float *out = moe_view_at(op->out, span->first_row + first + row, 0) + channel;
        for (size_t i = 0; i < width; i += MOE_REG_LANES)
            moe_reg_store_part(out + i, moe_reg_silu(moe_reg_load(&sums[row][i])), width - i);
    }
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
        float *history = (float *)((char *)span->next_recurrent + op->state_offset);
        memcpy(history + step * op->in.width + channel,
               input_at(op, span, span->rows + step, channel), width * sizeof(float));
    }
}

void MOE_CPU_OP(convolve)(moe_backend *backend, moe_view out, moe_view in, const float *weights,
                          size_t kernel_size, size_t dilation, size_t state_offset) {
    convolution op = {moe_cpu_of(backend),          out,         in, weights, kernel_size, dilation,
                      (kernel_size - 1) * dilation, state_offset};
    moe_pool_run(op.cpu->pool, moe_ceil_div(in.width, STRIP) * op.cpu->span_count, convolve_strip,
                 &op);
}
