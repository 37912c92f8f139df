// The kernel that runs a chain of row ops, and the rule for what may join one.
#include <string.h>

#include "cuda/ops.cuh"
#include "cuda/quantize.cuh"
#include "cuda/route.cuh"

namespace moe {
namespace {

constexpr unsigned ROW_THREADS = 512, ROW_WARPS = ROW_THREADS / WARP;
constexpr unsigned WIDEST_FOR_A_WARP = 1024;
// An op that works number by number on a longer row runs alone, in several blocks.
constexpr unsigned LONGEST_ROW = 32768, STRETCH = ROW_THREADS * PART * 2;

__device__ float *at(const operand &view, unsigned head = 0) {
    return view.data + size_t(blockIdx.x) * view.row_stride + size_t(head) * view.head_stride;
}

// A thread takes PART neighbouring numbers at a time; only their loads depend on RAGGED.
template <bool RAGGED> struct row_runner {
    const row_op &op;

    __device__ part load(const float *head, unsigned column) const {
        if (RAGGED)
            return load_ragged(head, column, op.width);
        return load_whole(head + column);
    }

    __device__ void store(float *head, unsigned column, const part &numbers) const {
        if (!RAGGED)
            *reinterpret_cast<float4 *>(head + column) = {numbers.x[0], numbers.x[1], numbers.x[2],
                                                          numbers.x[3]};
#pragma unroll
        for (unsigned i = 0; RAGGED && i < PART; i++)
            if (column + i < op.width)
                head[column + i] = numbers.x[i];
    }

    __device__ part load_y(unsigned head, unsigned column) const {
        if (op.y_step)
            return load(at(op.y, head), column);
        float y = op.y.data ? *at(op.y, head) : 0;
        return {{y, y, y, y}};
    }

    template <typename Visit> __device__ void each_part(Visit visit) const {
        unsigned parts = ceil_div(op.width, PART), count = parts * op.heads;
#pragma unroll 1
        for (unsigned i = blockIdx.y * ROW_THREADS + threadIdx.x; i < count;
             i += gridDim.y * ROW_THREADS) {
            unsigned head = op.heads > 1 ? i / parts : 0;
            visit(head, (i - head * parts) * PART);
        }
    }

    __device__ void number_by_number() const {
        each_part([&](unsigned head, unsigned column) {
            part x = load(at(op.x, head), column), y = load_y(head, column);
            auto set = [&](auto value) {
#pragma unroll
                for (unsigned i = 0; i < PART; i++)
                    x.x[i] = value(x.x[i], y.x[i]);
            };
            if (op.kind == row_kind::ADD)
                set([&](float a, float b) { return fmaf(op.a, b, a); });
            else if (op.kind == row_kind::SILU_GATE)
                set([](float a, float b) { return a * silu(b); });
            else if (op.kind == row_kind::SIGMOID_GATE)
                set([](float a, float b) { return a * sigmoid(b); });
            else if (op.kind == row_kind::SCALE)
                set([&](float a, float) { return a * op.a; });
            else if (op.kind == row_kind::CLAMP)
                set([&](float a, float) { return clamped(a, op.a, op.b); });
            store(at(op.out, head), column, x);
        });
    }

    __device__ void inject_streams() const {
        each_part([&](unsigned stream, unsigned column) {
            part sum = load(at(op.out, stream), column), update = load(at(op.x), column);
            store(at(op.out, stream), column, plus(sum, 2 * sigmoid(at(op.y)[stream]), update));
        });
    }

    __device__ void note_nonfinite() const {
        each_part([&](unsigned head, unsigned column) {
            if (!isfinite(__uint_as_float(largest_bits(load(at(op.x, head), column)))))
                atomicCAS(reinterpret_cast<uint32_t *>(op.out.data), 0, op.number);
        });
    }

    __device__ void combine() const {
        const auto *picks = reinterpret_cast<const moe_pick *>(at(op.y));
        each_part([&](unsigned, unsigned column) {
            constexpr unsigned TOGETHER = 4;
            part sum = {};
#pragma unroll 1
            for (unsigned first = 0; first < op.number; first += TOGETHER) {
                part outputs[TOGETHER];
                float weights[TOGETHER];
#pragma unroll
                for (unsigned i = 0; i < TOGETHER; i++) {
                    unsigned place = min(first + i, op.number - 1);
                    outputs[i] = load(at(op.x, place), column);
                    weights[i] = picks[place].weight;
                }
#pragma unroll
                for (unsigned i = 0; i < TOGETHER; i++)
                    if (first + i < op.number)
                        sum = plus(sum, weights[i], outputs[i]);
            }
            store(at(op.out), column, sum);
        });
    }

    __device__ void gather_streams() const {
        each_part([&](unsigned, unsigned column) {
            part sum = {};
#pragma unroll 1
            for (unsigned stream = 0; stream < op.number; stream++) {
                part x = load(at(op.x, stream), column), gates = load(at(op.y, stream), column);
#pragma unroll
                for (unsigned i = 0; i < PART; i++)
                    sum.x[i] = fmaf(sigmoid(gates.x[i]), x.x[i], sum.x[i]);
            }
            store(at(op.out), column, sum);
        });
    }

    // A head has one warp, or the whole block.
    __device__ void norm() const {
        bool wide = op.width > WIDEST_FOR_A_WARP;
        unsigned first = (wide ? threadIdx.x : threadIdx.x % WARP) * PART;
        unsigned step = (wide ? ROW_THREADS : WARP) * PART;
#pragma unroll 1
        for (unsigned head = wide ? 0 : threadIdx.x / WARP; head < op.heads;
             head += wide ? 1 : ROW_WARPS) {
            const float *from = at(op.x, head), *weight = at(op.y, head);
            part gains = first < op.width ? load(weight, first) : part{};
            float squares = 0;
#pragma unroll 2
            for (unsigned column = first; column < op.width; column += step)
                for (float x : load(from, column).x)
                    squares = fmaf(x, x, squares);
            squares = wide ? block_sum<ROW_THREADS>(squares) : lane_sum(squares);
            float factor = op.b / sqrtf(squares / float(op.width) + op.a);
#pragma unroll 1
            for (unsigned column = first; column < op.width; column += step) {
                part x = load(from, column);
                if (column > first)
                    gains = load(weight, column);
#pragma unroll
                for (unsigned i = 0; i < PART; i++)
                    x.x[i] = x.x[i] * factor * gains.x[i];
                store(at(op.out, head), column, x);
            }
        }
    }

    __device__ void rope() const {
        bool adjacent = op.number == MOE_PAIRS_ADJACENT;
        unsigned pairs = op.width / 2, partner = adjacent ? 1 : pairs;
#pragma unroll 1
        for (unsigned index = threadIdx.x; index < op.heads * pairs; index += ROW_THREADS) {
            unsigned i = index % pairs;
            float *pair = at(op.out, index / pairs) + (adjacent ? 2 * i : i);
            float cos = at(op.y)[i], sin = at(op.y)[pairs + i], a = pair[0], b = pair[partner];
            pair[0] = a * cos - b * sin;
            pair[partner] = b * cos + a * sin;
        }
    }

    __device__ void cache_store(span_table step) const {
        const moe_span &span = span_of(step, blockIdx.x);
        unsigned position = position_of(span, blockIdx.x);
        moe_cache cache = {size_t(op.number) * sizeof(float), op.heads, op.width};
        each_part([&](unsigned head, unsigned column) {
            part numbers = load(at(op.x, head), column);
            if (op.a == 0)
                return store(cached_row<float>(span, cache, head, position), column, numbers);
            half *to = cached_row<half>(span, cache, head, position) + column;
#pragma unroll
            for (unsigned i = 0; i < PART; i++)
                if (!RAGGED || column + i < op.width)
                    to[i] = saturated_half(numbers.x[i]);
        });
    }

    __device__ void quantize() const {
        unsigned parts = ceil_div(op.width, BLOCK) * BLOCK_LANES, count = parts * op.heads;
#pragma unroll 1
        for (unsigned i = threadIdx.x; i - threadIdx.x % WARP < count; i += ROW_THREADS) {
            unsigned head = op.heads > 1 ? i / parts : 0, column = (i - head * parts) * PART;
            quantized_part q = quantize_part(
                i < count && column < op.width ? load(at(op.x, head), column) : part{});
            if (i < count)
                store_quantized(at(op.out), at(op.y), i, q);
        }
    }
};

template <bool RAGGED>
__global__ void __launch_bounds__(ROW_THREADS, 2)
    chain_kernel(const __grid_constant__ row_chain given) {
    // While the kernel ahead runs: the first read of each line of arguments is slow, and so is
    // that of a norm's weight.
    __shared__ row_chain chain;
    for (unsigned i = threadIdx.x; i < sizeof chain / 16; i += ROW_THREADS)
        reinterpret_cast<uint4 *>(&chain)[i] = reinterpret_cast<const uint4 *>(&given)[i];
    __syncthreads();
    if (const row_op &op = chain.ops[threadIdx.x / WARP];
        threadIdx.x / WARP < chain.count && op.kind == row_kind::NORM && !blockIdx.x)
        prefetch<WARP>(op.y.data, ((op.heads - 1) * op.y.head_stride + op.width) * sizeof(float));
    await_earlier();
#pragma unroll 1
    for (unsigned i = 0; i < chain.count; i++) {
        if (i)
            __syncthreads();
        row_runner<RAGGED> run = {chain.ops[i]};
        switch (run.op.kind) {
        case row_kind::INJECT_STREAMS:
            run.inject_streams();
            break;
        case row_kind::NOTE_NONFINITE:
            run.note_nonfinite();
            break;
        case row_kind::COMBINE:
            run.combine();
            break;
        case row_kind::GATHER_STREAMS:
            run.gather_streams();
            break;
        case row_kind::NORM:
            run.norm();
            break;
        case row_kind::ROPE:
            run.rope();
            break;
        case row_kind::CACHE_STORE:
            run.cache_store(chain.step);
            break;
        case row_kind::ROUTE:
            route_row<ROW_THREADS>(reinterpret_cast<moe_pick *>(at(run.op.out)), at(run.op.x),
                                   run.op.width, chain.routing);
            break;
        case row_kind::QUANTIZE:
            run.quantize();
            break;
        default:
            run.number_by_number();
        }
    }
}

operand operand_of(const moe_view &view) {
    return {view.data, uint32_t(view.row_stride), uint32_t(view.head_stride)};
}

footprint footprint_of(const moe_view &view, bool written) {
    return {view.data, view.data + (view.heads - 1) * view.head_stride + view.width,
            view.row_stride, written};
}

// Rows go through a chain at their own pace, so none may write what another touches.
bool cross_rows(const footprint &a, const footprint &b, size_t rows) {
    if (rows == 1 || (!a.written && !b.written) || a.end + (rows - 1) * a.row_stride <= b.first ||
        b.end + (rows - 1) * b.row_stride <= a.first)
        return false;
    size_t both = size_t((a.end > b.end ? a.end : b.end) - (a.first < b.first ? a.first : b.first));
    return a.row_stride != b.row_stride || both > a.row_stride;
}

bool in_whole_parts(const moe_view &view) {
    return reinterpret_cast<uintptr_t>(view.data) % sizeof(part) == 0 &&
           (view.row_stride | view.head_stride | view.width) % PART == 0;
}

bool is_ragged(const row_op &op, const moe_view &out, const moe_view &x, const moe_view &y) {
    switch (op.kind) {
    case row_kind::ROPE:
    case row_kind::ROUTE:
        return false;
    case row_kind::NOTE_NONFINITE:
    case row_kind::QUANTIZE:
        return !in_whole_parts(x);
    case row_kind::INJECT_STREAMS:
    case row_kind::COMBINE:
        return !in_whole_parts(out) || !in_whole_parts(x);
    default:
        return !in_whole_parts(out) || !in_whole_parts(x) || (op.y_step && !in_whole_parts(y));
    }
}

void launch_chain(gpu &g, unsigned stretches) {
    open_chain &open = g.open;
    open.chain.step = g.step;
    record(g, open.ragged ? chain_kernel<true> : chain_kernel<false>,
           {{unsigned(open.rows), stretches}, ROW_THREADS, open.shared_bytes}, open.chain);
    memset(&open.chain, 0, sizeof open.chain);
    open.footprint_count = open.shared_bytes = 0;
    open.ragged = false;
}

} // namespace

void load_chains(gpu &g) {
    load_kernels(g, chain_kernel<false>, chain_kernel<true>);
}

void end_chain(gpu &g) {
    if (g.open.chain.count)
        launch_chain(g, 1);
}

void chain_op(gpu &g, row_op op, moe_view shape, moe_view out, moe_view x, moe_view y) {
    size_t numbers = shape.heads * shape.width;
    if (!shape.rows || !numbers || !fits(g, numbers, INT32_MAX, "numbers in a row"))
        return;
    op.out = operand_of(out);
    op.x = operand_of(x);
    op.y = operand_of(y);
    op.heads = uint32_t(shape.heads);
    op.width = uint32_t(shape.width);
    op.y_step = y.width > 1;
    footprint touched[3];
    unsigned count = 0;
    for (const moe_view *view : {&out, &x, &y})
        if (view->data)
            touched[count++] =
                footprint_of(*view, view == &out || (view == &y && op.kind == row_kind::QUANTIZE));

    open_chain &open = g.open;
    bool alone = numbers > LONGEST_ROW && op.kind <= row_kind::GATHER_STREAMS;
    bool joins = !alone && open.chain.count < row_chain::MOST && open.rows == shape.rows;
    for (unsigned i = 0; joins && i < open.footprint_count * count; i++)
        joins = !cross_rows(open.footprints[i / count], touched[i % count], shape.rows);
    if (!joins)
        end_chain(g);
    open.rows = shape.rows;
    open.ragged |= is_ragged(op, out, x, y);
    open.chain.ops[open.chain.count++] = op;
    for (unsigned i = 0; i < count; i++)
        open.footprints[open.footprint_count++] = touched[i];
    if (alone)
        launch_chain(g, blocks_for(numbers, STRETCH));
}

void chain_route(gpu &g, moe_view picks, moe_view logits, const moe_routing &routing) {
    size_t shared_bytes = route_shared_bytes(logits.width, routing);
    if (!logits.rows || !fits(g, shared_bytes, g.shared_limit - 2 * sizeof(row_chain),
                              "bytes of shared memory to route among the experts"))
        return;
    if (g.open.shared_bytes)
        end_chain(g);
    chain_op(g, op_of(row_kind::ROUTE), logits, picks, logits, {});
    g.open.shared_bytes = unsigned(shared_bytes);
    g.open.chain.routing = routing;
}

} // namespace moe
