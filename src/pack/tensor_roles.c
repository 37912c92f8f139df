#include "pack/tensor_roles.h"

#include <string.h>

#include "base/numbers.h"
#include "pack/converter.h"
#include "quant/dtype.h"

enum {
    TABLE_BITS = 8,  // the embedding and the head
    SHARED_BITS = 4, // the least for what every token of an MoE model passes through
    GROUP = 64,
    SMALL_GROUP = 32,
};

typedef struct {
    const moe_checkpoint *checkpoint;
    moe_use *uses;
    size_t bits;
    moe_arena *arena;
    moe_error *error;
} classifier;

static moe_use *use_of(const classifier *s, const moe_tensor *tensor) {
    return &s->uses[tensor - s->checkpoint->tensors];
}

static bool is_vision(const char *name) {
    static const char *const PREFIXES[] = {"visual.", "vision_tower.", "vision_model.",
                                           "vision.", "aligner.",      "image_"};
    if (moe_name_starts(name, "model."))
        name += strlen("model.");
    for (size_t i = 0; i < MOE_COUNT(PREFIXES); i++)
        if (moe_name_starts(name, PREFIXES[i]))
            return true;
    return false;
}

static void mark_resident(const classifier *s, const moe_stored *stored) {
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        if (stored->tensor[plane])
            use_of(s, stored->tensor[plane])->kind = MOE_USE_RESIDENT;
}

static void mark_expert(const classifier *s, const moe_stored *stored, size_t expert,
                        size_t experts) {
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++) {
        const moe_tensor *tensor = stored->tensor[plane];
        moe_use *use = tensor ? use_of(s, tensor) : NULL;
        if (use && use->kind < MOE_USE_RESIDENT)
            *use = (moe_use){.kind = MOE_USE_ONE_EXPERT, .expert = expert};
        else if (use && use->expert != expert) // a stack, or one scale for all
            use->kind = tensor->rank && tensor->shape[0] == experts ? MOE_USE_ALL_EXPERTS
                                                                    : MOE_USE_RESIDENT;
    }
}

// The binder may have seen half of a fused tensor, so this looks at all of it again.
static bool describe_whole(const classifier *s, const moe_tensor *tensor, size_t slabs, size_t cols,
                           bool is_plain, moe_stored *whole) {
    moe_dtype dtype = moe_dtype_named(tensor->dtype);
    size_t rows = tensor->bytes / dtype.bytes / cols / slabs;
    if (is_plain) {
        *whole = (moe_stored){.matrix = {.rows = rows, .cols = cols, .encoding = dtype.encoding},
                              .stack = slabs};
        return true;
    }
    size_t suffix = moe_name_ends(tensor->name, ".weight") ? strlen(".weight") : 0;
    const char *module = moe_arena_text(s->arena, tensor->name, strlen(tensor->name) - suffix);
    return module ? moe_stored_locate(s->checkpoint, module, slabs, rows, cols, whole, s->error)
                  : moe_fail_memory(s->error);
}

static bool is_quantized(const moe_stored *stored) {
    const moe_tensor *tensor = stored->tensor[MOE_CODES];
    return tensor && strcmp(tensor->dtype, "F8_E4M3") != 0 &&
           moe_block_values(stored->matrix.encoding) != 1;
}

static bool quantize_to(const classifier *s, const moe_stored *stored, size_t bits) {
    const moe_tensor *tensor = stored->tensor[MOE_CODES];
    if (!tensor) // the gate of an expert without one
        return true;
    moe_use *use = use_of(s, tensor);
    size_t cols = stored->matrix.cols;
    bool fp8 = strcmp(tensor->dtype, "F8_E4M3") == 0;
    if (is_quantized(stored))
        return moe_fail(
            s->error, MOE_ERROR_ARGUMENT,
            "%s is quantized already (%s); leave out moe_packing.bits, or start from its float "
            "or FP8 original",
            s->checkpoint->name, tensor->name);
    size_t slabs = use->kind == MOE_USE_ALL_EXPERTS ? tensor->shape[0] : 1;
    // FP8 would not shrink at 8 bits, and a stack of heads has its scales head by head.
    if (use->bits || cols % SMALL_GROUP || tensor->shape[tensor->rank - 1] != cols ||
        (fp8 && (bits == 8 || (tensor->rank > 2 && slabs == 1))))
        return true;
    if (!(use->stored = moe_arena_alloc(s->arena, 1, sizeof *use->stored)))
        return moe_fail_memory(s->error);
    const moe_tensor *multipliers = stored->tensor[moe_multiplier_plane(&stored->matrix)];
    if (!describe_whole(s, tensor, slabs, cols, !multipliers, use->stored))
        return false;
    use->bits = bits;
    use->group = cols % GROUP ? SMALL_GROUP : GROUP;
    if (multipliers)
        use_of(s, multipliers)->kind = MOE_USE_DROPPED;
    return true;
}

// FP8 shards stay, since they share one scale.
static bool quantize_lookup(const classifier *s, const moe_lookup *table) {
    for (size_t i = 0; !table->integer_bytes && i < table->shard_count; i++)
        if (moe_block_values(table->shards[i].matrix.encoding) == 1 &&
            !quantize_to(s, &table->shards[i], moe_max(s->bits, SHARED_BITS)))
            return false;
    return true;
}

// Routers, gates and vectors are small, and stay as they are. So do experts that are published
// quantized beside a float dense part.
static bool choose_widths(const classifier *s, const moe_bound_model *model) {
    size_t layers = model->architecture.layers, shared_bits = s->bits;
    for (const moe_expert_locations *locations = model->expert_locations;
         locations < model->expert_locations + layers; locations++)
        for (size_t i = 0; i < locations->count * MOE_EXPERT_MATRICES; i++) {
            shared_bits = moe_max(s->bits, SHARED_BITS);
            const moe_stored *matrix =
                &locations->experts[i / MOE_EXPERT_MATRICES].matrix[i % MOE_EXPERT_MATRICES];
            if (!is_quantized(matrix) && !quantize_to(s, matrix, s->bits))
                return false;
        }
    for (size_t i = 0; i < model->resident_count; i++) {
        const moe_resident *resident = &model->residents[i];
        bool head = resident->matrix && resident->layer == layers;
        if ((head || resident->role == MOE_ROLE_MATRIX) &&
            !quantize_to(s, &resident->stored, head ? TABLE_BITS : shared_bits))
            return false;
    }
    for (size_t layer = 0; layer < layers; layer++)
        if (!quantize_lookup(s, &model->lookups[layer]))
            return false;
    return !model->embedding.stack || quantize_to(s, &model->embedding, TABLE_BITS);
}

moe_use *moe_tensor_uses(const moe_bound_model *model, size_t bits, moe_arena *arena,
                         moe_error *error) {
    const moe_checkpoint *checkpoint = model->checkpoint;
    classifier s = {checkpoint, moe_arena_alloc(arena, checkpoint->tensor_count, sizeof *s.uses),
                    bits, arena, error};
    if (!s.uses) {
        moe_fail_memory(error);
        return NULL;
    }
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (is_vision(checkpoint->tensors[i].name))
            s.uses[i].kind = MOE_USE_VISION;
    for (size_t layer = 0; layer < model->architecture.layers; layer++) {
        const moe_expert_locations *locations = &model->expert_locations[layer];
        for (size_t expert = 0; expert < locations->count; expert++)
            for (size_t i = 0; i < moe_expert_tensors(locations->experts); i++)
                mark_expert(&s, moe_expert_tensor(&locations->experts[expert], i), expert,
                            locations->count);
    }
    for (size_t i = 0; i < model->resident_count; i++)
        mark_resident(&s, &model->residents[i].stored);
    mark_resident(&s, &model->embedding);
    mark_resident(&s, &model->rope_divisors);
    return !bits || choose_widths(&s, model) ? s.uses : NULL;
}
