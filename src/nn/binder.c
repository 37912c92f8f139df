#include "nn/binder.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"

static const moe_tensor *resolve(const moe_binder *binder, moe_names names,
                                 char module[MOE_NAME_BYTES]) {
    return moe_resolve_name(binder->checkpoint, binder->renames, binder->scope, names, module);
}

static void note_use(moe_binder *binder, const moe_tensor *tensor) {
    if (tensor)
        binder->used[tensor - binder->checkpoint->tensors] = true;
}

void moe_binder_enter(moe_binder *binder, const char *scope_format, ...) {
    va_list arguments;
    va_start(arguments, scope_format);
    vsnprintf(binder->scope, sizeof binder->scope, scope_format, arguments);
    va_end(arguments);
}

void *moe_binder_alloc(moe_binder *binder, size_t count, size_t size) {
    void *memory = moe_failed(binder->error) ? NULL : moe_arena_alloc(binder->arena, count, size);
    if (!memory)
        moe_fail_memory(binder->error);
    return memory;
}

const moe_tensor *moe_binder_find(const moe_binder *binder, moe_names names) {
    char module[MOE_NAME_BYTES];
    return resolve(binder, names, module);
}

bool moe_binder_has(const moe_binder *binder, moe_names names) {
    return moe_binder_find(binder, names);
}

bool moe_binder_locate(moe_binder *binder, moe_names names, size_t stack, size_t rows, size_t cols,
                       moe_stored *stored) {
    if (moe_failed(binder->error))
        return false;
    char module[MOE_NAME_BYTES];
    // Where no alternative exists, locating the first gives the message, or names the format
    // that stores it under other tensors.
    note_use(binder, resolve(binder, names, module));
    if (!moe_stored_locate(binder->checkpoint, module, stack, rows, cols, stored, binder->error))
        return false;
    for (size_t plane = 0; plane < MOE_PLANES; plane++)
        note_use(binder, stored->tensor[plane]);
    return true;
}

void moe_binder_skip(moe_binder *binder, moe_names names) {
    note_use(binder, moe_binder_find(binder, names));
}

static void keep(moe_binder *binder, moe_resident resident) {
    const moe_matrix *matrix = &resident.stored.matrix;
    size_t stack = resident.stored.stack;
    if (stack > 1 && (matrix->has_factor || matrix->has_divisor || matrix->stored_rows ||
                      matrix->tile_rows > 1)) {
        moe_fail(binder->error, MOE_ERROR_UNSUPPORTED,
                 "%s: %s has scales that span heads, which moestream does not run",
                 binder->checkpoint->name, resident.stored.tensor[MOE_CODES]->name);
        return;
    }
    if (!moe_reserve(&binder->residents, &binder->resident_capacity, binder->resident_count + 1,
                     sizeof resident)) {
        moe_fail_memory(binder->error);
        return;
    }
    resident.layer = binder->layer;
    binder->residents[binder->resident_count++] = resident;
    if (!resident.matrix)
        return;
    binder->limits.input_width = moe_max(binder->limits.input_width, stack * matrix->cols);
    binder->limits.matrix_cols = moe_max(binder->limits.matrix_cols, matrix->cols);
}

static void declare(moe_binder *binder, moe_resident resident, moe_names names, size_t stack,
                    size_t rows, size_t cols) {
    if (moe_binder_locate(binder, names, stack, rows, cols, &resident.stored))
        keep(binder, resident);
}

void moe_bind_located(moe_binder *binder, moe_matrix *matrix, const moe_stored *stored) {
    keep(binder, (moe_resident){.stored = *stored, .role = MOE_ROLE_MATRIX, .matrix = matrix});
}

void moe_bind_part(moe_binder *binder, moe_matrix *matrix, moe_names names, size_t total,
                   size_t first, size_t rows, size_t cols) {
    moe_stored whole;
    if (moe_binder_locate(binder, names, 1, total, cols, &whole))
        keep(binder, (moe_resident){.stored = moe_stored_slice(&whole, 0, first, rows),
                                    .role = MOE_ROLE_MATRIX,
                                    .matrix = matrix});
}

void moe_bind_matrix(moe_binder *binder, moe_matrix *matrix, moe_names names, size_t rows,
                     size_t cols) {
    moe_bind_heads(binder, matrix, names, 1, rows, cols);
}

void moe_bind_sensitive(moe_binder *binder, moe_matrix *matrix, moe_names names, size_t rows,
                        size_t cols) {
    moe_bind_sensitive_part(binder, matrix, names, rows, rows, cols);
}

void moe_bind_sensitive_part(moe_binder *binder, moe_matrix *matrix, moe_names names, size_t total,
                             size_t rows, size_t cols) {
    moe_stored whole;
    if (moe_binder_locate(binder, names, 1, total, cols, &whole))
        keep(binder,
             (moe_resident){.stored = rows < total ? moe_stored_slice(&whole, 0, 0, rows) : whole,
                            .role = MOE_ROLE_SENSITIVE,
                            .matrix = matrix});
}

void moe_bind_heads(moe_binder *binder, moe_matrix *matrix, moe_names names, size_t heads,
                    size_t rows, size_t cols) {
    const moe_tensor *tensor = moe_binder_find(binder, names);
    size_t stack = tensor && tensor->rank == 2 ? 1 : heads;
    declare(binder, (moe_resident){.role = MOE_ROLE_MATRIX, .matrix = matrix}, names, stack,
            heads / stack * rows, cols);
}

void moe_bind_vector(moe_binder *binder, const float **vector, moe_names names, size_t rows,
                     size_t cols, moe_transform transform) {
    declare(binder,
            (moe_resident){.role = MOE_ROLE_VECTOR, .vector = vector, .transform = transform},
            names, 1, rows, cols);
}

void moe_bind_vector_part(moe_binder *binder, const float **vector, moe_names names, size_t total,
                          size_t first, size_t rows, size_t cols) {
    const moe_tensor *tensor = moe_binder_find(binder, names);
    bool stacked = tensor && tensor->rank == 3 && tensor->shape[0] && total % tensor->shape[0] == 0;
    size_t stack = stacked ? tensor->shape[0] : 1, each = total / stack;
    moe_stored whole;
    if (moe_binder_locate(binder, names, stack, each, cols, &whole))
        keep(binder,
             (moe_resident){.stored = moe_stored_slice(&whole, first / each, first % each, rows),
                            .role = MOE_ROLE_VECTOR,
                            .vector = vector});
}

void moe_bind_norm(moe_binder *binder, const float **vector, moe_names names, size_t width) {
    moe_bind_vector(binder, vector, names, 1, width,
                    binder->norms_add_one ? MOE_PLUS_ONE : MOE_AS_STORED);
}

bool moe_bind_integers(moe_binder *binder, int64_t *values, moe_names names, size_t count) {
    if (moe_failed(binder->error))
        return false;
    const moe_checkpoint *checkpoint = binder->checkpoint;
    char module[MOE_NAME_BYTES];
    const moe_tensor *tensor = resolve(binder, names, module);
    note_use(binder, tensor);
    if (!tensor || strcmp(tensor->dtype, "I64") != 0 || tensor->bytes != count * sizeof *values)
        return moe_fail(binder->error, MOE_ERROR_INPUT,
                        "%s lacks %s as %zu integers of type I64; " MOE_MALFORMED_REMEDY,
                        checkpoint->name, module, count);
    moe_buffer bytes = {0};
    if (moe_source_read(checkpoint->source, checkpoint->files[tensor->file].source_file,
                        tensor->offset, tensor->bytes, &bytes, binder->error))
        memcpy(values, bytes.data, tensor->bytes);
    moe_buffer_free(&bytes);
    return !moe_failed(binder->error);
}

moe_rope moe_bind_rope(moe_binder *binder, const moe_rope_config *config) {
    moe_rope rope = {0};
    if (config->width && !moe_failed(binder->error) &&
        !moe_rope_table_add(binder->ropes, config, &rope))
        moe_fail(binder->error, MOE_ERROR_UNSUPPORTED,
                 "%s has more than %d different RoPE settings, which moestream does not run",
                 binder->checkpoint->name, MOE_MAX_ROPES);
    return rope;
}

moe_layer_kv moe_bind_rows(moe_binder *binder, moe_layer_kv shape) {
    if (!moe_layer_state_add_kv(binder->state, &shape, binder->arena))
        moe_fail_memory(binder->error);
    return shape;
}

moe_layer_kv moe_bind_kv(moe_binder *binder, size_t heads, size_t width) {
    return moe_bind_rows(binder, (moe_layer_kv){.heads = heads, .width = width, .ratio = 1});
}

moe_layer_kv moe_bind_window_kv(moe_binder *binder, size_t heads, size_t width, size_t window) {
    return moe_bind_rows(
        binder, (moe_layer_kv){.heads = heads, .width = width, .ratio = 1, .window = window});
}

size_t moe_bind_recurrent(moe_binder *binder, size_t bytes) {
    moe_recurrent block = {.bytes = bytes};
    if (!moe_layer_state_add_block(binder->state, &block, binder->arena))
        moe_fail_memory(binder->error);
    return block.offset;
}

void moe_bind_attention(moe_binder *binder, size_t heads, size_t key_width, size_t value_width) {
    moe_limits *limits = &binder->limits;
    limits->heads = moe_max(limits->heads, heads);
    limits->key_width = moe_max(limits->key_width, key_width);
    limits->value_width = moe_max(limits->value_width, value_width);
    limits->input_width = moe_max(limits->input_width, heads * key_width);
}
