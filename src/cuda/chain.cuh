// Ops that stay within a row are not launched one by one. They collect in a chain, and one kernel
// takes each row through all of them.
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
    INJECT_STREAMS, // out += 2 sigmoid(y) x
    NOTE_NONFINITE, // out is the note, and `number` the mark
    // out = the sum over the `number` heads of x, weighted by the picks or the gates in y.
    COMBINE,
    GATHER_STREAMS,
    NORM,        // y is the weight, a the epsilon and b the gain
    ROPE,        // of out, by the angles in y; `number` is a moe_pairs
    CACHE_STORE, // of x, at `number` floats into the page; as halves unless a is 0
    ROUTE,       // out = the picks for the logits in x
    QUANTIZE,    // out and y = the codes and the scales of x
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
    uint32_t unused;
};

inline row_op op_of(row_kind kind, float a = 0, float b = 0, size_t number = 0) {
    return {{}, {}, {}, kind, 0, 0, 0, uint32_t(number), a, b, 0};
}

struct row_chain {
    static constexpr unsigned MOST = 10;
    row_op ops[MOST];
    span_table step;
    moe_routing routing; // a chain has one ROUTE at most
    size_t count;
};

// The floats that an op touches in row 0, and how far on they lie in the next row.
struct footprint {
    const float *first, *end;
    size_t row_stride;
    bool written;
};

struct open_chain {
    row_chain chain;
    size_t rows;
    footprint footprints[3 * row_chain::MOST];
    unsigned footprint_count;
    unsigned shared_bytes;
    bool ragged; // some op cannot load four numbers at a time
};

struct gpu;

// An op's views give its operands, and tell what it may share a chain with. `shape` is one of them.
void chain_op(gpu &g, row_op op, moe_view shape, moe_view out, moe_view x, moe_view y);
void chain_route(gpu &g, moe_view picks, moe_view logits, const moe_routing &routing);
void end_chain(gpu &g);

} // namespace moe
