// KV caches and attention.
#include "backends/vulkan/ops.h"
#include "ops/selected_groups.h"
#include "ops/sliding_window.h"

enum {
    THREADS = 128,
    MERGE_THREADS = 256,
    WIDEST_VALUE = 512,
    WIDEST_MATRIX_KEY = 576, // whose queries a subgroup has registers for
    FEW_ROWS = 8,            // of a span; up to so many, each block of keys has a workgroup
    MOST_ROWS = 1024,        // of a dispatch, which drivers expect to end within a second or two
    PARTIALS_BYTES = 16 << 20,
};

static moe_vk_kv describe(moe_vk_gpu *gpu, moe_kv cache) {
    return (moe_vk_kv){
        cache.offset,           cache.window ? moe_vk_address(gpu, cache.fresh, 0) : 0,
        (uint32_t)cache.heads,  (uint32_t)cache.width,
        (uint32_t)cache.window, moe_kv_type_of(&gpu->base)};
}

static bool supports_store(moe_backend *backend, moe_kv cache) {
    return !backend->int8_kv || moe_vk_supports(moe_vk_of(backend), cache.width, MOE_VK_WIDEST_HEAD,
                                                "numbers in a head of an 8-bit cache");
}

void moe_vk_check_kv_store(moe_backend *backend, moe_kv cache, moe_view in) {
    (void)in;
    supports_store(backend, cache);
}

void moe_vk_kv_store(moe_backend *backend, moe_kv cache, moe_view in) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    moe_vk_kv kv = describe(gpu, cache);
    if (!supports_store(backend, cache))
        return;
    // `fresh` is not laid out by rows, so to the chain every row writes all of it.
    size_t bytes = in.rows * cache.heads * moe_kv_fresh_bytes(kv.type, cache.width);
    moe_vk_row_op store = {.to = {kv.fresh, 0, 0, 1, (uint32_t)moe_ceil_div(bytes, 4)},
                           .x = moe_vk_view_of(gpu, in),
                           .cache = kv};
    moe_vk_chain_op(gpu, in.rows,
                    (moe_vk_link){MOE_VK_KV_STORE, 2 * kv.type + (kv.window != 0), store});
    if (!cache.window)
        return;
    const moe_vk_step *step = &gpu->step;
    size_t slots = 0;
    for (size_t i = 0; i < step->count; i++)
        slots = moe_max(slots, moe_window_stale_slots(&step->spans[i], cache.window));
    moe_vk_window op = {kv, step->span_table};
    moe_vk_run(gpu, &(moe_vk_kernel){MOE_VK_WINDOW, 64, {0}},
               (moe_vk_grid){slots, cache.heads, step->count, .rows = 0}, &op, sizeof op);
}

static size_t partial_bytes(size_t heads, size_t value_width, size_t blocks) {
    return heads * blocks * (value_width + 2) * sizeof(float);
}

size_t moe_vk_attention_scratch(const moe_limits *limits) {
    size_t blocks = moe_ceil_div(limits->positions, MOE_PAGE_POSITIONS);
    size_t row = partial_bytes(limits->heads, limits->value_width, blocks);
    size_t rows = moe_min(limits->rows, limits->spans * FEW_ROWS);
    return moe_max(row, moe_min(rows * row, PARTIALS_BYTES));
}

static bool supports(moe_vk_gpu *gpu, moe_view out, const moe_attention *attention) {
    return moe_attention_is_sound(attention, &gpu->error) &&
           moe_vk_supports(gpu, out.width, WIDEST_VALUE, "numbers in an attention head's value");
}

void moe_vk_check_attention(moe_backend *backend, moe_view out, moe_view q,
                            const moe_attention *attention) {
    (void)q;
    supports(moe_vk_of(backend), out, attention);
}

// The shader decides the bits, so the choice depends on nothing but the device and the shapes.
static bool uses_matrices(const moe_vk_gpu *gpu, const moe_vk_attending *op) {
    return gpu->adapter.matrix_depth && op->keys.type == MOE_KV_TYPE_F16 &&
           !(op->keys.width % 16 || op->values.width % 16 || op->to.width % 16) &&
           op->keys.width <= WIDEST_MATRIX_KEY;
}

static uint32_t cases_of(const moe_vk_gpu *gpu, const moe_vk_attending *op) {
    if (moe_vk_prefers_general_shaders(gpu))
        return UINT32_MAX;
    return (op->keys.window ? MOE_VK_WINDOWED : 0) | (op->groups ? MOE_VK_SELECTED : 0) |
           (op->distance_bias.data ? MOE_VK_BIASED : 0) |
           (op->partials ? MOE_VK_SPLIT : MOE_VK_WHOLE);
}

// For tiles of `queries` times MOE_VK_QUERY_TEAMS: 1, 2 or 4.
static moe_vk_kernel kernel_for(const moe_vk_gpu *gpu, const moe_vk_attending *op, size_t queries) {
    uint32_t cases = cases_of(gpu, op), width = op->to.width;
    uint32_t group = moe_vk_prefers_general_shaders(gpu) ? 0 : op->q.heads / op->keys.heads;
    if (uses_matrices(gpu, op))
        return (moe_vk_kernel){
            MOE_VK_ATTENTION_MATRICES,
            THREADS,
            {cases, group, 4 / (uint32_t)queries, op->keys.width / 16, width / 16}};
    bool aligned = !(op->keys.width % 8 || op->values.width % 8 || width % 8);
    return (moe_vk_kernel){MOE_VK_ATTENTION,
                           THREADS,
                           {cases, group, op->keys.type, aligned, (uint32_t)queries,
                            (uint32_t)moe_ceil_div(width, 64)}};
}

static size_t count_tiles(const moe_vk_attending *op, size_t queries) {
    size_t all = (size_t)op->rows * (op->q.heads / op->keys.heads);
    return op->keys.heads * moe_ceil_div(all, queries * MOE_VK_QUERY_TEAMS);
}

// The most blocks of keys that a row of the span sees.
static size_t count_blocks(const moe_attention *attention, const moe_span *span) {
    uint32_t last = (uint32_t)(span->position + span->rows - 1);
    size_t first = moe_window_start(attention->keys.window, (uint32_t)span->position);
    if (moe_selected_drops(attention->selected, last))
        last = (attention->selected.most + 1) * attention->selected.ratio - 1;
    return last / MOE_PAGE_POSITIONS - first / MOE_PAGE_POSITIONS + 1;
}

// Rows [first, end), of any spans, with a workgroup for each of up to `blocks` blocks of keys.
static void attend_split(moe_vk_gpu *gpu, moe_vk_attending op, size_t first, size_t end,
                         size_t blocks) {
    size_t row_bytes = partial_bytes(op.q.heads, op.to.width, blocks);
    if (!moe_vk_scratch_holds(gpu, row_bytes, "attention"))
        return;
    op.rows = 1;
    op.partials = gpu->scratch;
    op.blocks = (uint32_t)blocks;
    moe_vk_kernel kernel = kernel_for(gpu, &op, 1);
    moe_vk_kernel merge = {MOE_VK_ATTENTION_MERGE, MERGE_THREADS, {cases_of(gpu, &op)}};
    for (size_t rows; first < end; first += rows) {
        rows = moe_min(end - first, gpu->scratch_bytes / row_bytes);
        op.first_row = (uint32_t)first;
        moe_vk_run(gpu, &kernel, (moe_vk_grid){blocks, count_tiles(&op, 1), rows, .rows = rows},
                   &op, sizeof op);
        moe_vk_grid columns = {moe_ceil_div(op.to.width, MOE_VK_MERGED_COLUMNS), op.q.heads, rows,
                               .rows = 0};
        moe_vk_run(gpu, &merge, columns, &op, sizeof op);
    }
}

// Rows that see the same keys share tiles, of as many queries as a thread has registers for.
static void attend_whole(moe_vk_gpu *gpu, moe_vk_attending op, const moe_attention *attention,
                         const moe_span *span) {
    size_t chunks = moe_ceil_div(op.to.width, 64);
    size_t wide = moe_vk_is_software(&gpu->adapter) || chunks > 4 ? 1 : chunks > 2 ? 2 : 4;
    size_t dense = span->rows;
    while (dense && moe_selected_drops(attention->selected, (uint32_t)(span->position + dense - 1)))
        dense--;
    // The last rows see the most keys, and so start first.
    for (size_t end = span->rows, rows; end > 0; end -= rows) {
        bool apart = end > dense;
        size_t queries = apart ? 1 : wide;
        rows = moe_min(end - (apart ? dense : 0), MOST_ROWS);
        op.first_row = (uint32_t)(span->first_row + end - rows);
        op.rows = apart ? 1 : (uint32_t)rows;
        op.groups = apart ? op.groups : 0;
        moe_vk_kernel kernel = kernel_for(gpu, &op, queries);
        moe_vk_grid grid = {1, count_tiles(&op, queries), apart ? rows : 1,
                            rows * (1 + (span->position + end) / MOST_ROWS),
                            .beside = end < span->rows};
        moe_vk_run(gpu, &kernel, grid, &op, sizeof op);
    }
}

void moe_vk_attention(moe_backend *backend, moe_view out, moe_view q,
                      const moe_attention *attention) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    if (!supports(gpu, out, attention))
        return;
    moe_vk_attending op = {.to = moe_vk_view_of(gpu, out),
                           .q = moe_vk_view_of(gpu, q),
                           .sinks = moe_vk_view_of(gpu, attention->sinks),
                           .distance_bias = moe_vk_view_of(gpu, attention->distance_bias),
                           .keys = describe(gpu, attention->keys),
                           .values = describe(gpu, attention->values),
                           .row_spans = gpu->step.row_table,
                           .groups = moe_vk_address(gpu, attention->selected.groups, 0),
                           .most = attention->selected.most,
                           .ratio = attention->selected.ratio,
                           .whole_span = attention->whole_span,
                           .scale = attention->scale};
    const moe_span *span = gpu->step.spans, *end = span + gpu->step.count;
    while (span < end) {
        size_t first = span->first_row, rows = 0, blocks = 0;
        for (; span < end && span->rows <= FEW_ROWS; rows += span++->rows)
            blocks = moe_max(blocks, count_blocks(attention, span));
        if (rows)
            attend_split(gpu, op, first, first + rows, blocks);
        else
            attend_whole(gpu, op, attention, span++);
    }
}
