// The arithmetic of row ops on one part of a row, and a fused strand, which has one to a thread.
#pragma once

#include "backends/cuda/quantize.cuh"

namespace moe {

__device__ inline float *at(const operand &view, unsigned head = 0) {
    return view.data + size_t(blockIdx.x) * view.row_stride + size_t(head) * view.head_stride;
}

// `load` gives this thread's part of one expert's output.
template <unsigned TOGETHER, typename Load> __device__ part combined(const row_op &op, Load load) {
    const auto *selected = reinterpret_cast<const moe_selected_expert *>(at(op.y));
    part sum = {};
#pragma unroll 1
    for (unsigned first = 0; first < op.number; first += TOGETHER) {
        part outputs[TOGETHER];
#pragma unroll
        for (unsigned i = 0; i < TOGETHER; i++)
            outputs[i] = load(at(op.x, min(first + i, op.number - 1)));
        float weights[TOGETHER];
#pragma unroll
        for (unsigned i = 0; i < TOGETHER; i++)
            weights[i] = first + i < op.number ? selected[first + i].weight : 0;
#pragma unroll
        for (unsigned i = 0; i < TOGETHER; i++)
            if (first + i < op.number)
                sum = plus(sum, weights[i], outputs[i]);
    }
    return sum;
}

// `load` gives this thread's part of one stream, or of its gates.
template <typename Load> __device__ part gathered(const row_op &op, Load load) {
    constexpr unsigned TOGETHER = 2;
    part sum = {};
#pragma unroll 1
    for (unsigned first = 0; first < op.number; first += TOGETHER) {
        part x[TOGETHER], gates[TOGETHER];
#pragma unroll
        for (unsigned n = 0; n < TOGETHER; n++) {
            x[n] = load(at(op.x, min(first + n, op.number - 1)));
            gates[n] = load(at(op.y, min(first + n, op.number - 1)));
        }
#pragma unroll
        for (unsigned n = 0; n < TOGETHER; n++)
#pragma unroll
            for (unsigned i = 0; i < PART; i++)
                if (first + n < op.number)
                    sum.x[i] = fmaf(sigmoid(gates[n].x[i]), x[n].x[i], sum.x[i]);
    }
    return sum;
}

__device__ inline part injected(const row_op &op, unsigned stream, const part &sum,
                                const part &update) {
    return plus(sum, 2 * sigmoid(at(op.y)[stream]), update);
}

// With the bits of silu and sigmoid, from one piece of code.
__device__ inline float gate_factor(const row_op &op, float gate) {
    return (op.kind == row_kind::SILU_GATE ? gate : 1) / (1 + expf(-gate));
}

__device__ inline part gated(const row_op &op, part x, const part &gates) {
#pragma unroll
    for (unsigned i = 0; i < PART; i++)
        x.x[i] *= gate_factor(op, gates.x[i]);
    return x;
}

__device__ inline moe_kv_row cache_row(const row_op &op, span_table step, unsigned head) {
    const moe_span &span = span_of(step, blockIdx.x);
    moe_kv cache = {size_t(op.number) * sizeof(float), op.heads, op.width};
    return moe_kv_page_row(&span, &cache, moe_kv_type(int(op.a)), head,
                           position_of(span, blockIdx.x));
}

__device__ inline void note_if_nonfinite(const row_op &op, const part &x) {
    if (!isfinite(__uint_as_float(largest_bits(x))))
        atomicCAS(reinterpret_cast<uint32_t *>(op.out.data), 0, op.number);
}

__device__ inline float add_squares(float sum, const part &numbers) {
#pragma unroll
    for (float x : numbers.x)
        sum = fmaf(x, x, sum);
    return sum;
}

// Of each thread's share of a head.
__device__ inline float head_sum(const row_op &op, float share) {
    return op.width > WIDEST_FOR_A_WARP ? block_sum<ROW_THREADS>(share) : lane_sum(share);
}

__device__ inline float norm_factor(const row_op &op, float squares) {
    return op.b / sqrtf(head_sum(op, squares) / float(op.width) + op.a);
}

__device__ inline part normed(part x, float factor, const part &gains) {
#pragma unroll
    for (unsigned i = 0; i < PART; i++)
        x.x[i] = x.x[i] * factor * gains.x[i];
    return x;
}

// Of this thread's part, over all heads.
__device__ inline unsigned part_index(const row_strand &strand) {
    return (blockIdx.y - strand.first_block) * strand.threads + thread_index();
}

struct fused_runner {
    const row_chain &chain;
    const row_strand &strand;
    unsigned index;
    bool inside;

    __device__ bool has(row_stage stage) const {
        return strand.ops[stage] != row_strand::NONE;
    }
    __device__ const row_op &op(row_stage stage) const {
        return chain.ops[strand.ops[stage]];
    }
    __device__ float *place(const row_op &of, const operand &view) const {
        // Dividing is much of a thread's work, and heads that lie side by side need none.
        bool apart = of.heads > 1 && view.head_stride != of.width;
        unsigned head = apart ? index * PART / of.width : 0;
        return at(view, head) + (index * PART - head * of.width);
    }
    __device__ part load(row_stage stage, operand row_op::*view) const {
        return has(stage) && inside ? load_whole(place(op(stage), op(stage).*view)) : part{};
    }
    __device__ part keep(row_stage stage, const part &x) const {
        if (inside)
            store_whole(place(op(stage), op(stage).out), x);
        return x;
    }

    __device__ part own_part(const float *head) const {
        return load_whole(head + index * PART);
    }

    __device__ part from_streams(const row_op &first) const {
        if (first.kind == row_kind::GATHER_STREAMS)
            return keep(MIXING, gathered(first, [&](const float *head) { return own_part(head); }));
        unsigned stream = index * PART / first.width;
        return keep(MIXING, injected(first, stream, load_whole(place(first, first.out)),
                                     own_part(at(first.x) - stream * first.width)));
    }

    __device__ part first_numbers(const row_op &first) const {
        if (!has(MIXING))
            return load_whole(place(first, has(ADDING_TO) ? first.y : first.x));
        return keep(MIXING, combined<8>(first, [&](const float *head) { return own_part(head); }));
    }

    // The cosines or the sines of this thread's part of a head.
    __device__ part angles(unsigned which) const {
        unsigned pairs = op(ROTATING).width / 2;
        return load_whole(at(op(ROTATING).y) + which * pairs + (index * PART & (pairs - 1)));
    }

    __device__ part rotated(part x, const part &cos, const part &sin) const {
        unsigned apart = op(ROTATING).width / 2 / PART; // in lanes
#pragma unroll
        for (unsigned i = 0; i < PART; i++) {
            float partner = __shfl_xor_sync(ALL_LANES, x.x[i], apart);
            x.x[i] = x.x[i] * cos.x[i] + (threadIdx.x & apart ? partner : -partner) * sin.x[i];
        }
        return x;
    }

    __device__ half2 *place_in_cache() const {
        unsigned first = part_index(strand) * PART, width = op(STORING).width, head = first / width;
        char *row = cache_row(op(STORING), chain.step, head).values;
        return reinterpret_cast<half2 *>(row) + (first - head * width) / 2;
    }

    template <bool STREAMS> __device__ void run() const {
        const row_op &first = chain.ops[strand.first_op];
        if (has(NORMING) && inside)
            prefetch_line(place(op(NORMING), op(NORMING).y));
        if (has(STORING) && inside)
            prefetch_line(place_in_cache());
        await_earlier();
        // Never two that share a variable: that keeps within the registers.
        part addend = has(ROTATING) ? angles(0) : load(ADDING, &row_op::y);
        part other = has(ROTATING) ? angles(1)
                     : has(GATING) ? load(GATING, &row_op::y)
                                   : load(ADDING_TO, &row_op::x);
        float gate = has(GATING_ADDEND) ? *at(op(GATING_ADDEND).y) : 0;
        part x = !inside ? part{} : STREAMS ? from_streams(first) : first_numbers(first);
        part gains = load(NORMING, &row_op::y);
        if (has(GATING_ADDEND)) {
            float factor = gate_factor(op(GATING_ADDEND), gate);
#pragma unroll
            for (float &number : addend.x)
                number *= factor;
            keep(GATING_ADDEND, addend);
        }
        if (has(ADDING))
            x = keep(ADDING, plus(x, op(ADDING).a, addend));
        if (has(ADDING_TO))
            x = keep(ADDING_TO, plus(other, op(ADDING_TO).a, x));
        if (has(NOTING) && inside)
            note_if_nonfinite(op(NOTING), x);
        if (has(NORMING))
            x = keep(NORMING,
                     normed(x, norm_factor(op(NORMING), inside ? add_squares(0, x) : 0), gains));
        if (has(ROTATING))
            x = keep(ROTATING, rotated(x, addend, other));
        if (has(STORING) && inside) {
            half2 *cached = place_in_cache();
#pragma unroll
            for (unsigned i = 0; i < PART; i += 2)
                cached[i / 2] = {saturated_half(x.x[i]), saturated_half(x.x[i + 1])};
        }
        if (has(GATING))
            x = keep(GATING, gated(op(GATING), x, other));
        if (has(QUANTIZING)) {
            quantized_part q = quantize_part(x);
            if (inside)
                store_quantized(at(op(QUANTIZING).out), at(op(QUANTIZING).y), part_index(strand),
                                q);
        }
    }
};

template <bool STREAMS>
__device__ void run_fused(const row_chain &chain, const row_strand &strand) {
    const row_op &first = chain.ops[strand.first_op];
    unsigned index = part_index(strand);
    if (threadIdx.x < strand.threads)
        fused_runner{chain, strand, index, index * PART < first.heads * first.width}.run<STREAMS>();
}

} // namespace moe
