// The kernel that runs a chain of row ops.
#include "backends/cuda/activation.cuh"
#include "backends/cuda/chain_fused.cuh"
#include "backends/cuda/kv_int8.cuh"
#include "backends/cuda/route.cuh"

namespace moe {
namespace {

constexpr unsigned ROW_WARPS = ROW_THREADS / WARP;

// A thread takes PART neighbouring numbers at a time; only their loads depend on RAGGED.
template <bool RAGGED> struct row_runner {
    const row_op &op;
    const row_strand &strand;

    __device__ part load(const float *head, unsigned column) const {
        if (RAGGED)
            return load_ragged(head, column, op.width);
        return load_whole(head + column);
    }

    __device__ void store(float *head, unsigned column, const part &numbers) const {
        if (!RAGGED)
            store_whole(head + column, numbers);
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
        for (unsigned i = (blockIdx.y - strand.first_block) * ROW_THREADS + threadIdx.x; i < count;
             i += strand.blocks * ROW_THREADS) {
            unsigned head = op.heads > 1 ? i / parts : 0;
            visit(head, (i - head * parts) * PART);
        }
    }

    __device__ void number_by_number() const {
        each_part([&](unsigned head, unsigned column) {
            part x = load(at(op.x, head), column), y = load_y(head, column);
            if (op.kind == row_kind::ADD)
                x = plus(x, op.a, y);
            else if (op.kind == row_kind::SILU_GATE || op.kind == row_kind::SIGMOID_GATE)
                x = gated(op, x, y);
            else if (op.kind != row_kind::COPY)
#pragma unroll
                for (float &number : x.x)
                    number =
                        op.kind == row_kind::SCALE ? number * op.a : clamped(number, op.a, op.b);
            store(at(op.out, head), column, x);
        });
    }

    // SiLU has the bits that it has without a limit.
    __device__ void activate() const {
        const moe_activation activation = {moe_activation_kind(op.number), op.a, op.b};
        each_part([&](unsigned head, unsigned column) {
            part x = load(at(op.x, head), column), gates = op.y.data ? load_y(head, column) : x;
#pragma unroll
            for (unsigned i = 0; i < PART; i++) {
                float factor = activation.kind == MOE_ACT_SILU
                                   ? silu(bounded_gate(activation, gates.x[i]))
                                   : activated(activation, gates.x[i]);
                x.x[i] = op.y.data ? gated_value(activation, x.x[i]) * factor : factor;
            }
            store(at(op.out, head), column, x);
        });
    }

    __device__ void inject_streams() const {
        each_part([&](unsigned stream, unsigned column) {
            part sum = load(at(op.out, stream), column), update = load(at(op.x), column);
            store(at(op.out, stream), column, injected(op, stream, sum, update));
        });
    }

    __device__ void note_nonfinite() const {
        each_part([&](unsigned head, unsigned column) {
            note_if_nonfinite(op, load(at(op.x, head), column));
        });
    }

    __device__ void combine() const {
        each_part([&](unsigned, unsigned column) {
            store(at(op.out), column,
                  combined<4>(op, [&](const float *parts) { return load(parts, column); }));
        });
    }

    __device__ void gather_streams() const {
        each_part([&](unsigned, unsigned column) {
            store(at(op.out), column,
                  gathered(op, [&](const float *stream) { return load(stream, column); }));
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
                squares = add_squares(squares, load(from, column));
            float factor = norm_factor(op, squares);
#pragma unroll 1
            for (unsigned column = first; column < op.width; column += step) {
                part x = load(from, column);
                if (column > first)
                    gains = load(weight, column);
                store(at(op.out, head), column, normed(x, factor, gains));
            }
        }
    }

    // Any but RMSNorm with a weight.
    __device__ void other_norm() const {
        bool wide = op.width > WIDEST_FOR_A_WARP;
        unsigned first = wide ? threadIdx.x : threadIdx.x % WARP, step = wide ? ROW_THREADS : WARP;
#pragma unroll 1
        for (unsigned head = wide ? 0 : threadIdx.x / WARP; head < op.heads;
             head += wide ? 1 : ROW_WARPS) {
            const float *from = at(op.x, head);
            float mean = 0, squares = 0;
            if (op.number == MOE_NORM_LAYER) {
                for (unsigned i = first; i < op.width; i += step)
                    mean += from[i];
                mean = head_sum(op, mean) / float(op.width);
            }
#pragma unroll 4
            for (unsigned i = first; i < op.width; i += step)
                squares = fmaf(from[i] - mean, from[i] - mean, squares);
            float factor = op.number == MOE_NORM_CLIP
                               ? clamped(op.b / (sqrtf(head_sum(op, squares)) + op.a), 0, 1)
                               : norm_factor(op, squares);
#pragma unroll 1
            for (unsigned i = first; i < op.width; i += step)
                at(op.out, head)[i] =
                    (from[i] - mean) * factor * (op.y.data ? at(op.y, head)[i] : 1);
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

    __device__ void kv_store(span_table step) const {
        auto type = moe_kv_type(int(op.a));
        auto row = [&](unsigned head) { return cache_row(op, step, head); };
        if (type == MOE_KV_TYPE_INT8) {
#pragma unroll 1
            for (unsigned head = threadIdx.x / WARP; head < op.heads; head += ROW_WARPS)
                store_int8_row(row(head), at(op.x, head), op.width);
            return;
        }
        each_part([&](unsigned head, unsigned column) {
            part numbers = load(at(op.x, head), column);
            char *values = row(head).values;
            if (type == MOE_KV_TYPE_F32)
                return store(reinterpret_cast<float *>(values), column, numbers);
            half *to = reinterpret_cast<half *>(values) + column;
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

    // Only routing may be asked for a warm-up.
    __device__ void run(const row_chain &chain, bool real) const {
        switch (op.kind) {
        case row_kind::INJECT_STREAMS:
            inject_streams();
            break;
        case row_kind::NOTE_NONFINITE:
            note_nonfinite();
            break;
        case row_kind::COMBINE:
            combine();
            break;
        case row_kind::GATHER_STREAMS:
            gather_streams();
            break;
        case row_kind::NORM:
            if (op.number == MOE_NORM_RMS && op.y.data)
                norm();
            else
                other_norm();
            break;
        case row_kind::ACTIVATE:
            activate();
            break;
        case row_kind::ROPE:
            rope();
            break;
        case row_kind::KV_STORE:
            kv_store(chain.step);
            break;
        case row_kind::ROUTE:
            route_row<ROW_THREADS>(!real ? nullptr
                                         : reinterpret_cast<moe_selected_expert *>(at(op.out)),
                                   at(op.x), op.width, chain.routing);
            break;
        case row_kind::QUANTIZE:
            quantize();
            break;
        default:
            number_by_number();
        }
    }
};

// While the kernel ahead runs, since the first read of each line of arguments is slow.
__device__ const row_chain &fetch(const row_chain &given) {
    __shared__ row_chain chain;
    let_next_start();
    // Lanes that read different arguments would take turns, so each warp copies one stretch.
    constexpr unsigned WORDS = sizeof chain / 16, EACH = ceil_div(WORDS, ROW_WARPS);
#pragma unroll
    for (unsigned n = 0, i = threadIdx.x / WARP * EACH; n < EACH; n++, i++)
        if (i < WORDS && threadIdx.x % WARP == 0)
            reinterpret_cast<uint4 *>(&chain)[i] = reinterpret_cast<const uint4 *>(&given)[i];
    __syncthreads();
    return chain;
}

// One fused strand that starts from streams. The other kernel has no registers left for that.
__global__ void __launch_bounds__(ROW_THREADS, 2)
    streams_kernel(const __grid_constant__ row_chain given) {
    const row_chain &chain = fetch(given);
    run_fused<true>(chain, chain.strands[0]);
}

template <bool RAGGED>
__global__ void __launch_bounds__(ROW_THREADS, 2)
    chain_kernel(const __grid_constant__ row_chain given) {
    const row_chain &chain = fetch(given);
    unsigned own = 0;
    while (own + 1 < chain.strand_count && blockIdx.y >= chain.strands[own + 1].first_block)
        own++;
    if (!RAGGED && chain.strands[own].threads)
        return run_fused<false>(chain, chain.strands[own]);
    if (const row_op &op = chain.ops[threadIdx.x / WARP];
        threadIdx.x / WARP < chain.count && op.kind == row_kind::NORM && op.y.data && !blockIdx.x)
        prefetch<WARP>(op.y.data, ((op.heads - 1) * op.y.head_stride + op.width) * sizeof(float));
    // Routing is long, and runs on a multiprocessor that has not seen it lately.
    const row_strand &strand = chain.strands[own];
    bool routes = chain.ops[strand.first_op].kind == row_kind::ROUTE;
    with_warm_up(routes && chain.warms_up, [&](bool real) {
        if (real)
            await_earlier();
#pragma unroll 1
        for (unsigned i = strand.first_op; i < (real ? chain.count : strand.first_op + 1U); i++) {
            if (chain.ops[i].strand != own)
                continue;
            row_runner<RAGGED>{chain.ops[i], strand}.run(chain, real);
            __syncthreads();
        }
    });
}

} // namespace

chain_function streams_chain_kernel() {
    return streams_kernel;
}

chain_function chain_kernel_for(bool ragged) {
    return ragged ? chain_kernel<true> : chain_kernel<false>;
}

} // namespace moe
