// The ops that stay within a row, as links of a chain.
#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

void number_by_number(moe_backend *backend, row_op op, moe_view out, moe_view x, moe_view y = {}) {
    chain_op(enter(backend), op, out, out, x, y);
}

// The same numbers for every row.
moe_view repeated(const float *numbers, moe_view shape, size_t head_stride) {
    return {const_cast<float *>(numbers), shape.rows, shape.heads, shape.width, 0, head_stride};
}

moe_view view_of(const moe_selected_expert *selected, size_t rows, size_t places) {
    return moe_view_of(reinterpret_cast<float *>(const_cast<moe_selected_expert *>(selected)), rows,
                       places * sizeof(moe_selected_expert) / sizeof(float));
}

} // namespace

void copy(moe_backend *backend, moe_view out, moe_view in) {
    number_by_number(backend, op_of(row_kind::COPY), out, in);
}

void scale(moe_backend *backend, moe_view x, float factor) {
    number_by_number(backend, op_of(row_kind::SCALE, factor), x, x);
}

void clamp(moe_backend *backend, moe_view x, float low, float high) {
    number_by_number(backend, op_of(row_kind::CLAMP, low, high), x, x);
}

void add(moe_backend *backend, moe_view x, moe_view y, float factor) {
    number_by_number(backend, op_of(row_kind::ADD, factor), x, x, y);
}

void add_bias(moe_backend *backend, moe_view x, const float *bias) {
    add(backend, x, repeated(bias, x, 0), 1);
}

void gate(moe_backend *backend, moe_view out, moe_view value, moe_view gate,
          moe_activation activation) {
    row_op op = op_of(row_kind::ACTIVATE, activation.limit, activation.alpha, activation.kind);
    if (gate.data && activation.limit == 0 && activation.kind == MOE_ACT_SILU)
        op = op_of(row_kind::SILU_GATE);
    if (gate.data && activation.limit == 0 && activation.kind == MOE_ACT_SIGMOID)
        op = op_of(row_kind::SIGMOID_GATE);
    number_by_number(backend, op, out, value, gate);
}

void activate(moe_backend *backend, moe_view x, moe_activation activation) {
    gate(backend, x, x, {}, activation);
}

void note_nonfinite(moe_backend *backend, uint32_t *note, moe_view x, uint32_t mark) {
    moe_view shared = {reinterpret_cast<float *>(note), x.rows, 1, 1, 0, 0};
    chain_op(enter(backend), op_of(row_kind::NOTE_NONFINITE, 0, 0, mark), x, shared, x, {});
}

void norm(moe_backend *backend, moe_view out, moe_view in, const moe_norm *norm) {
    size_t head_stride = norm->grouped ? in.width : 0;
    chain_op(enter(backend),
             op_of(row_kind::NORM, norm->epsilon, moe_norm_factor(norm), norm->kind), in, out, in,
             norm->weight ? repeated(norm->weight, in, head_stride) : moe_view{});
    if (norm->bias)
        add(backend, out, repeated(norm->bias, out, head_stride), 1);
}

void gather_streams(moe_backend *backend, moe_view out, moe_view streams, moe_view gates) {
    number_by_number(backend, op_of(row_kind::GATHER_STREAMS, 0, 0, streams.heads), out, streams,
                     gates);
}

void inject_streams(moe_backend *backend, moe_view streams, moe_view update, moe_view gates) {
    number_by_number(backend, op_of(row_kind::INJECT_STREAMS), streams, update, gates);
}

void rope(moe_backend *backend, moe_view x, moe_view angles, moe_pairs pairs) {
    chain_op(enter(backend), op_of(row_kind::ROPE, 0, 0, pairs), x, x, x, angles);
}

void kv_store(moe_backend *backend, moe_kv cache, moe_view in) {
    if (cache.window)
        return store_window(enter(backend), cache, in);
    auto type = float(moe_kv_type_of(backend));
    chain_op(enter(backend), op_of(row_kind::KV_STORE, type, 0, cache.offset / sizeof(float)), in,
             {}, in, {});
}

void route(moe_backend *backend, moe_selected_expert *selected, moe_view logits,
           const moe_routing *routing) {
    chain_route(enter(backend), view_of(selected, logits.rows, routing->top_k), logits, *routing);
}

void combine(moe_backend *backend, moe_view out, moe_view parts,
             const moe_selected_expert *selected) {
    number_by_number(backend, op_of(row_kind::COMBINE, 0, 0, parts.heads), out, parts,
                     view_of(selected, out.rows, parts.heads));
}

} // namespace moe
