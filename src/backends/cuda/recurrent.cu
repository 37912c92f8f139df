// The ops with recurrent state: the short convolution and the delta rule.
#include "backends/cuda/device.cuh"
#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

// NULL where the state is zero.
__device__ const float *old_state(const moe_span &span, size_t offset) {
    return span.position ? static_cast<const float *>(span.recurrent) + offset / 4 : nullptr;
}

__device__ float *new_state(const moe_span &span, size_t offset) {
    return static_cast<float *>(span.next_recurrent) + offset / 4;
}

__global__ void __launch_bounds__(THREADS)
    convolve_kernel(span_table step, moe_view out, moe_view in, const float *weights,
                    int kernel_size, int dilation, size_t state_offset) {
    const moe_span span = span_of(step, blockIdx.x);
    int history = (kernel_size - 1) * dilation;
    int oldest = int(blockIdx.x - span.first_row) - history; // counted from the span's start
    const float *state = old_state(span, state_offset);
    auto input = [&](int later, unsigned channel) {
        int row = oldest + later;
        const float *from =
            row >= 0 ? at(in, span.first_row + row) : state + (row + history) * in.width;
        return row >= 0 || state ? from[channel] : 0;
    };
    float sums[NUMBERS_EACH] = {};
    unsigned first = blockIdx.y * THREADS * NUMBERS_EACH + threadIdx.x, width = in.width;
    await_earlier();
#pragma unroll 4
    for (int aux_index = 0; aux_index < kernel_size; aux_index++)
#pragma unroll
        for (unsigned i = 0; i < NUMBERS_EACH; i++) {
            unsigned channel = min(first + i * THREADS, width - 1);
            sums[i] = fmaf(weights[channel * kernel_size + aux_index],
                           input(aux_index * dilation, channel), sums[i]);
        }
#pragma unroll
    for (unsigned i = 0, channel = first; i < NUMBERS_EACH; i++, channel += THREADS)
        if (channel < width)
            at(out, blockIdx.x)[channel] = silu(sums[i]);

    if (blockIdx.x + 1 != span.first_row + span.rows)
        return;
    for (int later = 1; later <= history; later++)
        each_number(
            1, width, [&](unsigned, unsigned channel) { return input(later, channel); },
            [&](unsigned, unsigned channel, float x) {
                new_state(span, state_offset)[(later - 1) * width + channel] = x;
            });
}

// The usual convolution, with the same bits. A thread takes one channel through WALK rows of span
// blockIdx.z, and has its weights and the old state before the kernel ahead ends.
constexpr int USUAL_KERNEL_SIZE = 4, WALK = 8;

__global__ void __launch_bounds__(THREADS)
    usual_convolve_kernel(span_table step, moe_view out, moe_view in, const float *weights,
                          size_t state_offset) {
    constexpr int HISTORY = USUAL_KERNEL_SIZE - 1;
    let_next_start();
    const moe_span span = step.spans[blockIdx.z];
    unsigned width = in.width, channel = blockIdx.y * THREADS + threadIdx.x;
    int first = int(blockIdx.x) * WALK, left = int(span.rows) - first;
    if (channel >= width || left <= 0)
        return await_earlier();
    const float *state = old_state(span, state_offset);
    float kernel_size[USUAL_KERNEL_SIZE], x[HISTORY + WALK];
#pragma unroll
    for (int i = 0; i < USUAL_KERNEL_SIZE; i++)
        kernel_size[i] = weights[channel * USUAL_KERNEL_SIZE + i];
#pragma unroll
    for (int i = 0; i < HISTORY; i++)
        x[i] = !first && state ? state[i * width + channel] : 0;
    const float *from = at(in, span.first_row + first) + channel;
    float *to = at(out, span.first_row + first) + channel;
    await_earlier();
#pragma unroll
    for (int i = -HISTORY; i < WALK; i++)
        if (first + i >= 0)
            x[HISTORY + i] = i < left ? from[i * ptrdiff_t(in.row_stride)] : 0;
#pragma unroll
    for (int row = 0; row < WALK && row < left; row++) {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < USUAL_KERNEL_SIZE; i++)
            sum = fmaf(kernel_size[i], x[row + i], sum);
        to[row * out.row_stride] = silu(sum);
#pragma unroll
        for (int i = 0; i < HISTORY && row + 1 == left; i++)
            new_state(span, state_offset)[i * width + channel] = x[row + 1 + i];
    }
}

// The columns of a head's state are independent. A block keeps COLUMNS of them in registers, each
// spread over PARTS lanes, and goes through the span's rows one by one.
constexpr unsigned PARTS = 8, COLUMNS = THREADS / PARTS;
constexpr unsigned WIDEST_KEY = 256;

// Rows of a span, made ready by the whole block. Keys are padded with zeros to KEY numbers.
template <unsigned KEY> struct delta_rows {
    static constexpr unsigned ROWS = 4096 / KEY;
    alignas(16) float q[ROWS][KEY], k[ROWS][KEY];
    float v[ROWS][COLUMNS], decay[ROWS], beta[ROWS];
};

template <unsigned KEY>
__device__ void load_key(float (&to)[KEY / WARP], const float *from, unsigned width) {
#pragma unroll
    for (unsigned n = 0, i = threadIdx.x % WARP; n < KEY / WARP; n++, i += WARP)
        to[n] = i < width ? from[i] : 0;
}

template <unsigned KEY>
__device__ void store_unit(float (&to)[KEY], const float (&from)[KEY / WARP], float divisor) {
    float squares = 0;
#pragma unroll
    for (float x : from)
        squares = fmaf(x, x, squares);
    float factor = 1 / (sqrtf(lane_sum(squares) + 1e-6F) * divisor);
#pragma unroll
    for (unsigned n = 0; n < KEY / WARP; n++)
        to[n * WARP + threadIdx.x % WARP] = from[n] * factor;
}

__device__ unsigned key_head_of(const moe_delta &delta) {
    unsigned head = blockIdx.y, key_heads = delta.k.heads;
    return delta.tiled_heads ? head % key_heads : head / (unsigned(delta.v.heads) / key_heads);
}

template <unsigned KEY>
__device__ void prepare_rows(delta_rows<KEY> &ready, const moe_delta &delta, size_t first_row,
                             unsigned rows) {
    constexpr unsigned WARPS = THREADS / WARP, EACH = delta_rows<KEY>::ROWS / WARPS;
    unsigned head = blockIdx.y, key_head = key_head_of(delta), warp = threadIdx.x / WARP;
    unsigned column = min(blockIdx.x * COLUMNS + threadIdx.x % WARP, unsigned(delta.v.width) - 1);
    // The last warp, which has no key to scale in a short step, takes the gates.
    unsigned gated = THREADS - 1 - threadIdx.x;
    float a = 0, b = 0, rate = 0;
    if (gated < rows) {
        a = at(delta.a, first_row + gated)[head] + delta.decay_bias[head];
        b = at(delta.b, first_row + gated)[head];
        rate = delta.decay_rate[head];
    }
    float q[EACH][KEY / WARP], k[EACH][KEY / WARP], v[EACH];
#pragma unroll
    for (unsigned n = 0; n < EACH; n++) {
        if (warp + n * WARPS >= rows)
            break;
        size_t row = first_row + warp + n * WARPS;
        load_key<KEY>(q[n], at(delta.q, row, key_head), delta.k.width);
        load_key<KEY>(k[n], at(delta.k, row, key_head), delta.k.width);
        v[n] = at(delta.v, row, head)[column];
    }
    if (gated < rows) {
        ready.decay[gated] = expf(rate * softplus(a));
        ready.beta[gated] = sigmoid(b);
    }
#pragma unroll
    for (unsigned n = 0, t = warp; n < EACH; n++, t += WARPS) {
        if (t >= rows)
            break;
        store_unit<KEY>(ready.q[t], q[n], sqrtf(float(delta.k.width)));
        store_unit<KEY>(ready.k[t], k[n], 1);
        ready.v[t][threadIdx.x % WARP] = v[n];
    }
}

// Neighbouring lanes have the same part of different columns, which halves the turns that shared
// memory takes to serve them.
constexpr unsigned WARP_COLUMNS = WARP / PARTS;

// Where number n of this lane's part lies in a key. Parts interleave in fours.
__device__ unsigned key_index(unsigned n) {
    return n / 4 * (4 * PARTS) + threadIdx.x % WARP / WARP_COLUMNS * 4 + n % 4;
}

template <unsigned EACH> __device__ void load_part(float (&to)[EACH], const float *key) {
#pragma unroll
    for (unsigned n = 0; n < EACH; n += 4) {
        float4 four = *reinterpret_cast<const float4 *>(key + key_index(n));
        memcpy(to + n, &four, sizeof four);
    }
}

template <unsigned EACH>
__device__ float column_dot(const float (&a)[EACH], const float (&b)[EACH]) {
    float sums[2] = {};
#pragma unroll
    for (unsigned n = 0; n < EACH; n++)
        sums[n % 2] = fmaf(a[n], b[n], sums[n % 2]);
    float sum = sums[0] + sums[1];
#pragma unroll
    for (unsigned distance = WARP / 2; distance >= WARP_COLUMNS; distance /= 2)
        sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    return sum;
}

__device__ void prefetch_rows(const moe_delta &delta, size_t first_row, unsigned rows) {
    unsigned row = threadIdx.x / 8, line = threadIdx.x % 8, column = line % 4 * WARP;
    if (row >= rows)
        return;
    if (column < delta.k.width)
        prefetch_line(at(line < 4 ? delta.q : delta.k, first_row + row, key_head_of(delta)) +
                      column);
    if (line == 0)
        prefetch_line(at(delta.v, first_row + row, blockIdx.y) + blockIdx.x * COLUMNS);
}

template <unsigned KEY>
__global__ void __launch_bounds__(THREADS, KEY < WIDEST_KEY ? TWICE_IF_IT_FITS : 1)
    delta_kernel(span_table step, moe_view out, const __grid_constant__ moe_delta delta) {
    constexpr unsigned EACH = KEY / PARTS;
    // The state passes through shared memory, so that a warp loads and stores whole lines.
    __shared__ union {
        delta_rows<KEY> ready;
        float state[KEY][COLUMNS + 1];
    } shared;
    delta_rows<KEY> &ready = shared.ready;
    let_next_start();
    const moe_span span = step.spans[blockIdx.z];
    unsigned head = blockIdx.y, key_width = delta.k.width, width = delta.v.width;
    unsigned warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    unsigned place = warp * WARP_COLUMNS + lane % WARP_COLUMNS,
             column = blockIdx.x * COLUMNS + place;

    float state[EACH];
    const float *old = old_state(span, delta.state_offset);
#pragma unroll
    for (unsigned n = 0, key = warp; n < EACH; n++, key += THREADS / WARP) {
        unsigned own = blockIdx.x * COLUMNS + lane;
        state[n] =
            old && key < key_width && own < width ? old[(head * key_width + key) * width + own] : 0;
    }
#pragma unroll
    for (unsigned n = 0, key = warp; n < EACH; n++, key += THREADS / WARP)
        shared.state[key][lane] = state[n];
    __syncthreads();
#pragma unroll
    for (unsigned n = 0; n < EACH; n++)
        state[n] = shared.state[key_index(n)][place];
    if (threadIdx.x < 2)
        prefetch_line((threadIdx.x ? delta.decay_rate : delta.decay_bias) + head);
    await_earlier();

    for (unsigned done = 0; done < span.rows; done += ready.ROWS) {
        unsigned rows = min(unsigned(span.rows) - done, ready.ROWS);
        __syncthreads();
        prepare_rows(ready, delta, span.first_row + done, rows);
        __syncthreads();
        prefetch_rows(delta, span.first_row + done + rows,
                      min(unsigned(span.rows) - done - rows, ready.ROWS));
        float *to = at(out, span.first_row + done, head) + column;
#pragma unroll 4
        for (unsigned t = 0; t < rows; t++, to += out.row_stride) {
            float q[EACH], k[EACH], decay = ready.decay[t];
            load_part(k, ready.k[t]);
            load_part(q, ready.q[t]);
            float change = ready.beta[t] * fmaf(-decay, column_dot(state, k), ready.v[t][place]);
#pragma unroll
            for (unsigned n = 0; n < EACH; n++)
                state[n] = fmaf(k[n], change, state[n] * decay);
            float result = column_dot(state, q);
            if (lane < WARP_COLUMNS && column < width)
                *to = result;
        }
    }
    __syncthreads();
#pragma unroll
    for (unsigned n = 0; n < EACH; n++)
        shared.state[key_index(n)][place] = state[n];
    __syncthreads();
    float *next = new_state(span, delta.state_offset) + head * key_width * width;
#pragma unroll 4
    for (unsigned key = warp, own = blockIdx.x * COLUMNS + lane; key < key_width && own < width;
         key += THREADS / WARP)
        next[key * width + own] = shared.state[key][lane];
}

} // namespace

void load_recurrent(gpu &g) {
    load_kernels(g, convolve_kernel, usual_convolve_kernel, delta_kernel<WIDEST_KEY / 2>,
                 delta_kernel<WIDEST_KEY>);
}

void convolve(moe_backend *backend, moe_view out, moe_view in, const float *weights,
              size_t kernel_size, size_t dilation, size_t state_offset) {
    gpu &g = enter(backend);
    dim3 grid = {blocks_for(g.longest_span, WALK), blocks_for(in.width, THREADS),
                 unsigned(g.step.count)};
    if (kernel_size == USUAL_KERNEL_SIZE && dilation == 1)
        return launch(g, usual_convolve_kernel, {grid}, g.step, out, in, weights, state_offset);
    launch(g, convolve_kernel, over_numbers(in.rows, in.width), g.step, out, in, weights,
           int(kernel_size), int(dilation), state_offset);
}

void delta_rule(moe_backend *backend, moe_view out, const moe_delta *delta) {
    gpu &g = enter(backend);
    if (!fits(g, delta->k.width, WIDEST_KEY, "key width of linear attention"))
        return;
    auto kernel =
        delta->k.width <= WIDEST_KEY / 2 ? delta_kernel<WIDEST_KEY / 2> : delta_kernel<WIDEST_KEY>;
    dim3 grid = {blocks_for(delta->v.width, COLUMNS), unsigned(delta->v.heads),
                 unsigned(g.step.count)};
    launch(g, kernel, {grid}, g.step, out, *delta);
}

} // namespace moe
