#include "nn/hash_routing.h"

#include <inttypes.h>
#include <string.h>

enum { WRITTEN_AT_ONCE = 1024 };

static void choose_own_row(const void *context, const int32_t *tokens, size_t position,
                           uint64_t *rows) {
    (void)context;
    *rows = (uint64_t)tokens[position];
}

static size_t integer_bytes(const moe_tensor *tensor) {
    return strcmp(tensor->dtype, "I64") == 0   ? sizeof(int64_t)
           : strcmp(tensor->dtype, "I32") == 0 ? sizeof(int32_t)
                                               : 0;
}

void moe_hash_routing_bind(moe_binder *binder, size_t top_k) {
    const moe_names names = {"mlp.gate.tid2eid", "ffn_gate_tid2eid"};
    size_t vocabulary = binder->architecture->vocabulary;
    const moe_tensor *tensor = moe_binder_find(binder, names);
    size_t bytes = tensor ? integer_bytes(tensor) : 0;
    if (!bytes || tensor->rank != 2 || tensor->shape[0] != vocabulary ||
        tensor->shape[1] != top_k || moe_tensor_span(tensor) != tensor->bytes) {
        moe_fail(binder->error, MOE_ERROR_INPUT,
                 "%s lacks the table tid2eid of layer %zu as [%zu, %zu] integers of type I32 or "
                 "I64; " MOE_MALFORMED_REMEDY,
                 binder->checkpoint->name, binder->layer, vocabulary, top_k);
        return;
    }
    moe_stored *table = moe_binder_alloc(binder, 1, sizeof *table);
    if (!table)
        return;
    moe_binder_skip(binder, names);
    // Only the size of a row matters to its reader, so any encoding of 4 bytes will do.
    *table = (moe_stored){.matrix = {.rows = vocabulary,
                                     .cols = top_k * bytes / sizeof(float),
                                     .encoding = MOE_F32,
                                     .tile_rows = 1},
                          .stack = 1,
                          .tensor[MOE_CODES] = tensor,
                          .extent[MOE_CODES] = {tensor->file, tensor->offset, tensor->bytes},
                          .stride[MOE_CODES] = tensor->bytes};
    *binder->lookup = (moe_lookup){.shards = table,
                                   .shard_count = 1,
                                   .rows_per_token = 1,
                                   .integer_bytes = bytes,
                                   .choose = choose_own_row};
}

// Entry `index` of the step's [rows, top_k]; 0 on failure.
static uint32_t expert_at(moe_step *step, const moe_sparse_mlp *mlp, size_t index) {
    size_t top_k = mlp->config.routing.top_k;
    if (!step->lookups)
        return (uint32_t)(index % top_k);
    // The last layer may have dropped rows from the front, so they are counted from the back.
    uint64_t expert = moe_lookups_take_integer(
        step->lookups, mlp->layer, step->rows - index / top_k, index % top_k, step->error);
    if (expert < mlp->config.experts)
        return (uint32_t)expert;
    moe_fail(step->error, MOE_ERROR_INPUT,
             "the table tid2eid of layer %zu names expert %" PRIu64 " of %zu; the model is "
             "probably damaged, so download it again",
             mlp->layer, expert, mlp->config.experts);
    return 0;
}

const uint32_t *moe_hash_routing_experts(moe_step *step, const moe_sparse_mlp *mlp) {
    size_t top_k = mlp->config.routing.top_k, total = step->rows * top_k;
    uint32_t *experts = (uint32_t *)moe_step_scratch(step, top_k).data, part[WRITTEN_AT_ONCE];
    for (size_t done = 0; step->backend && done < total; done += WRITTEN_AT_ONCE) {
        size_t count = moe_min(total - done, WRITTEN_AT_ONCE);
        for (size_t i = 0; i < count; i++)
            part[i] = expert_at(step, mlp, done + i);
        MOE_OP(step, write, experts + done, part, count * sizeof *part);
    }
    return experts;
}
