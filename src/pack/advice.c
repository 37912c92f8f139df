#include "pack/advice.h"

#include "pack/tensor_roles.h"

// With `bits` of 0, or where packing would refuse them, the weights count as they are.
static size_t dense_bytes(const moe_bound_model *model, size_t bits) {
    moe_arena arena = {0};
    const moe_use *uses = bits ? moe_tensor_uses(model, bits, &arena, &(moe_error){0}) : NULL;
    size_t bytes = 0;
    for (size_t i = 0; i < model->resident_count; i++) {
        const moe_stored *stored = &model->residents[i].stored;
        const moe_use *use =
            uses ? &uses[stored->tensor[MOE_CODES] - model->checkpoint->tensors] : NULL;
        size_t weights = stored->matrix.rows * stored->matrix.cols;
        // A group has a scale and a bias of 16 bits each.
        bytes +=
            stored->stack * (use && use->bits ? weights * use->bits / 8 + weights / use->group * 4
                                              : moe_matrix_bytes(&stored->matrix));
    }
    moe_arena_free(&arena);
    return bytes;
}

static bool has_quantized_experts(const moe_bound_model *model) {
    for (size_t layer = 0; layer < model->architecture.layers; layer++)
        if (model->expert_locations[layer].count)
            return moe_has_integer_codes(
                model->expert_locations[layer].experts->matrix[MOE_DOWN].matrix.encoding);
    return false;
}

moe_pack_advice moe_advise_packing(const moe_bound_model *model, size_t streamed_bytes,
                                   size_t routed_bytes) {
    static const size_t WIDTHS[] = {8, 6, 4};
    moe_pack_advice advice = {.dense_bytes = dense_bytes(model, 0)};
    if (!streamed_bytes && !(has_quantized_experts(model) && advice.dense_bytes > routed_bytes))
        return advice;
    for (size_t i = 0; i < MOE_COUNT(WIDTHS); i++) {
        size_t bytes = dense_bytes(model, WIDTHS[i]);
        if (bytes > advice.dense_bytes / 4 * 3)
            continue;
        advice.bits = WIDTHS[i];
        advice.packed_dense_bytes = bytes;
        if (advice.dense_bytes - bytes >= (streamed_bytes ? streamed_bytes + routed_bytes : 0))
            break;
    }
    return advice;
}
