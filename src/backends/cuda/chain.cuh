// Ops that stay within a row are not launched one by one. They collect in a chain, and one kernel
// takes each row through all of them. Ops that share no data form strands, which run side by side.
#pragma once

extern "C" {
#include "ops/ops.h"
}

namespace moe {

// The step's spans, with their page tables, in device memory.
struct span_table {
    const moe_span *spans;
    size_t count;
};

enum class row_kind : uint32_t {
    // Number by number: out = f(x, y), with the constants a and b.
    COPY,
    SCALE,
    CLAMP,
    ADD,
    SILU_GATE,
    SIGMOID_GATE,
    // Any activation, of y as x's gate or else of x: `number` is its kind, a its limit and b alpha.
    ACTIVATE,
    INJECT_STREAMS, // out += 2 sigmoid(y) x
    NOTE_NONFINITE, // out is the note, and `number` the mark
    // out = the sum over the `number` heads of x, weighted by the selection or the gates in y.
    COMBINE,
    GATHER_STREAMS,
    NORM,     // `number` is its kind, y the weight if any, a the epsilon and b the factor
    ROPE,     // of out, by the angles in y; `number` is a moe_pairs
    KV_STORE, // of x, at `number` floats into the page; a is the moe_kv_type
    ROUTE,    // out = the selection for the logits in x
    QUANTIZE, // out and y = the codes and the scales of x
};

// A view whose shape is its op's. Strides are in floats, and may be 0.
struct operand {
    float *data;
    uint32_t row_stride, head_stride;
};

struct alignas(16) row_op {
    operand out, x, y;
    row_kind kind;
    uint32_t heads, width;
    uint32_t y_step; // 0 where one number of y covers a whole head
    uint32_t number;
    float a, b;
    uint32_t strand;
};

inline row_op op_of(row_kind kind, float a = 0, float b = 0, size_t number = 0) {
    return {{}, {}, {}, kind, 0, 0, 0, uint32_t(number), a, b, 0};
}

// What nearly every strand of a usual layer does, in this order, though none does it all. Such a
// strand is fused: all its loads are in flight together, and its numbers stay in registers.
enum row_stage {
    MIXING,        // of experts, or between streams and an input or update
    GATING_ADDEND, // by one number
    ADDING,        // of the addend, to the numbers
    ADDING_TO,     // of the numbers, to the residual stream
    NOTING,
    NORMING,
    ROTATING,
    STORING, // in the KV cache
    GATING,
    QUANTIZING,
    STAGES
};

struct alignas(16) row_strand {
    static constexpr uint8_t NONE = 0xFF;
    uint8_t ops[STAGES]; // if fused, the op of each stage, or NONE
    uint8_t first_op;
    uint16_t first_block, blocks;
    uint16_t threads; // that work in each block if fused; otherwise 0
};

struct row_chain {
    static constexpr unsigned MOST = 12, MOST_STRANDS = 4;
    row_op ops[MOST];
    row_strand strands[MOST_STRANDS];
    span_table step;
    moe_routing routing; // a chain has one ROUTE at most
    uint32_t count, strand_count;
    uint32_t warms_up; // as in with_warm_up
};
static_assert(sizeof(row_chain) % 16 == 0, "it is copied in whole 16s");

struct open_chain {
    row_chain chain;
    moe_view views[row_chain::MOST][3]; // out, x, y
    size_t rows;
    unsigned shared_bytes;
    bool ragged; // some op cannot load four numbers at a time
};

constexpr unsigned ROW_THREADS = 512;
constexpr unsigned WIDEST_FOR_A_WARP = 1024; // head of a norm; a wider one has the whole block

using chain_function = void (*)(row_chain);
chain_function chain_kernel_for(bool ragged);
chain_function streams_chain_kernel();

struct gpu;

// An op's views give its operands, and tell what it may share a chain with. `shape` is one of them.
void chain_op(gpu &g, row_op op, moe_view shape, moe_view out, moe_view x, moe_view y);
void chain_route(gpu &g, moe_view selected, moe_view logits, const moe_routing &routing);
void end_chain(gpu &g);

} // namespace moe
