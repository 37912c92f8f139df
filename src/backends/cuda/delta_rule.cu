// The delta rule and the state space scan.
#include "backends/cuda/device.cuh"
#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

// The columns of a head's state are independent. A block keeps COLUMNS of them in registers, each
// spread over PARTS lanes, and goes through the span's rows one by one.
constexpr unsigned PARTS = 8, COLUMNS = THREADS / PARTS;
constexpr unsigned WIDEST_KEY = 256;

enum rule { DECAY_BY_HEAD, DECAY_BY_CHANNEL, SCAN };

// Rows of a span, made ready by the whole block. Keys are padded with zeros to KEY numbers.
template <unsigned KEY, rule RULE> struct delta_rows {
    static constexpr unsigned DECAYS = RULE == DECAY_BY_CHANNEL ? KEY : 1;
    static constexpr unsigned ROWS = (RULE == DECAY_BY_CHANNEL ? 2048 : 4096) / KEY;
    alignas(16) float q[ROWS][KEY], k[ROWS][KEY], decay[ROWS][DECAYS];
    float v[ROWS][COLUMNS], beta[ROWS];
};

template <unsigned KEY>
__device__ void load_key(float (&to)[KEY / WARP], const float *from, unsigned width) {
#pragma unroll
    for (unsigned n = 0, i = threadIdx.x % WARP; n < KEY / WARP; n++, i += WARP)
        to[n] = i < width ? from[i] : 0;
}

// The delta rule's keys have a length of 1 / divisor.
template <unsigned KEY, rule RULE>
__device__ void store_key(float (&to)[KEY], const float (&from)[KEY / WARP], float divisor) {
    float squares = 0;
#pragma unroll
    for (float x : from)
        squares = fmaf(x, x, squares);
    float factor = RULE == SCAN ? 1 : 1 / (sqrtf(lane_sum(squares) + 1e-6F) * divisor);
#pragma unroll
    for (unsigned n = 0; n < KEY / WARP; n++)
        to[n * WARP + threadIdx.x % WARP] = from[n] * factor;
}

__device__ unsigned key_head_of(const moe_delta &delta) {
    unsigned head = blockIdx.y, key_heads = delta.k.heads;
    return delta.tiled_heads ? head % key_heads : head / (unsigned(delta.v.heads) / key_heads);
}

// By a warp.
template <unsigned KEY>
__device__ void store_decays(float (&to)[KEY], const moe_delta &delta, size_t row) {
    unsigned head = blockIdx.y, width = delta.k.width;
    float rate = delta.decay_rate[head], least = delta.decay_floor;
#pragma unroll
    for (unsigned n = 0, i = threadIdx.x % WARP; n < KEY / WARP; n++, i += WARP) {
        float z = i < width ? at(delta.a, row, head)[i] + delta.decay_bias[head * width + i] : 0;
        to[i] = expf(least != 0 ? least * sigmoid(-rate * z) : rate * softplus(z));
    }
}

template <unsigned KEY, rule RULE>
__device__ void prepare_rows(delta_rows<KEY, RULE> &ready, const moe_delta &delta, size_t first_row,
                             unsigned rows) {
    constexpr unsigned WARPS = THREADS / WARP, EACH = delta_rows<KEY, RULE>::ROWS / WARPS;
    unsigned head = blockIdx.y, key_head = key_head_of(delta), warp = threadIdx.x / WARP;
    unsigned column = min(blockIdx.x * COLUMNS + threadIdx.x % WARP, unsigned(delta.v.width) - 1);
    // The last warp, which has no key to scale in a short step, takes the gates.
    unsigned gated = THREADS - 1 - threadIdx.x;
    float a = 0, b = 0, rate = 0;
    if (gated < rows) {
        if (RULE != DECAY_BY_CHANNEL)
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
        if (RULE != DECAY_BY_CHANNEL)
            ready.decay[gated][0] = expf(rate * softplus(a));
        ready.beta[gated] = RULE == SCAN ? softplus(a) : sigmoid(b);
    }
#pragma unroll
    for (unsigned n = 0, t = warp; n < EACH; n++, t += WARPS) {
        if (t >= rows)
            break;
        store_key<KEY, RULE>(ready.q[t], q[n], sqrtf(float(delta.k.width)));
        store_key<KEY, RULE>(ready.k[t], k[n], 1);
        ready.v[t][threadIdx.x % WARP] = v[n];
        if constexpr (RULE == DECAY_BY_CHANNEL)
            store_decays<KEY>(ready.decay[t], delta, first_row + t);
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

// Takes this lane's part of column `place` through row `t`. Returns S'q.
template <unsigned KEY, rule RULE>
__device__ float advance(float (&state)[KEY / PARTS], const delta_rows<KEY, RULE> &ready,
                         unsigned t, unsigned place) {
    constexpr unsigned EACH = KEY / PARTS;
    float q[EACH], k[EACH], decay = RULE == DECAY_BY_CHANNEL ? 1 : ready.decay[t][0];
    if constexpr (RULE == DECAY_BY_CHANNEL) {
        float decays[EACH];
        load_part(decays, ready.decay[t]);
#pragma unroll
        for (unsigned n = 0; n < EACH; n++)
            state[n] *= decays[n];
    }
    load_part(k, ready.k[t]);
    load_part(q, ready.q[t]);
    float v = ready.v[t][place];
    float change = ready.beta[t] * (RULE == SCAN ? v : fmaf(-decay, column_dot(state, k), v));
#pragma unroll
    for (unsigned n = 0; n < EACH; n++)
        state[n] = fmaf(k[n], change, state[n] * decay);
    return column_dot(state, q);
}

template <unsigned KEY, rule RULE>
__global__ void
__launch_bounds__(THREADS, KEY < WIDEST_KEY && RULE != DECAY_BY_CHANNEL ? TWICE_IF_IT_FITS : 1)
    delta_kernel(span_table step, moe_view out, const __grid_constant__ moe_delta delta,
                 const float *skip) {
    constexpr unsigned EACH = KEY / PARTS;
    // The state passes through shared memory, so that a warp loads and stores whole lines.
    __shared__ union {
        delta_rows<KEY, RULE> ready;
        float state[KEY][COLUMNS + 1];
    } shared;
    delta_rows<KEY, RULE> &ready = shared.ready;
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
            float result = advance(state, ready, t, place);
            if (RULE == SCAN)
                result = fmaf(skip[head], ready.v[t][place], result);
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

template <rule RULE>
void launch_rule(gpu &g, moe_view out, const moe_delta &delta, const float *skip) {
    if (!supports_recurrence(g, delta.k.width))
        return;
    auto kernel = delta.k.width <= WIDEST_KEY / 2 ? delta_kernel<WIDEST_KEY / 2, RULE>
                                                  : delta_kernel<WIDEST_KEY, RULE>;
    dim3 grid = {blocks_for(delta.v.width, COLUMNS), unsigned(delta.v.heads),
                 unsigned(g.step.count)};
    launch(g, kernel, {grid}, g.step, out, delta, skip);
}

template <rule... RULES> void load_rules(gpu &g) {
    load_kernels(g, delta_kernel<WIDEST_KEY / 2, RULES>..., delta_kernel<WIDEST_KEY, RULES>...);
}

} // namespace

void load_delta_rule(gpu &g) {
    load_rules<DECAY_BY_HEAD, DECAY_BY_CHANNEL, SCAN>(g);
}

bool supports_recurrence(gpu &g, size_t key_width) {
    return supports(g, key_width, WIDEST_KEY, "numbers in a key of linear attention");
}

void delta_rule(moe_backend *backend, moe_view out, const moe_delta *delta) {
    if (delta->decay_by_channel)
        launch_rule<DECAY_BY_CHANNEL>(enter(backend), out, *delta, nullptr);
    else
        launch_rule<DECAY_BY_HEAD>(enter(backend), out, *delta, nullptr);
}

void ssm_scan(moe_backend *backend, moe_view out, const moe_ssm *ssm) {
    launch_rule<SCAN>(enter(backend), out, moe_ssm_as_delta(ssm), ssm->skip);
}

} // namespace moe
