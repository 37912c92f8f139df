// Top-k selection: of experts, and of the rows that sparse attention sees.
#include "backends/vulkan/ops.h"

enum { ROUTE_THREADS = 256, SEARCH_THREADS = 256, MOST_RANKING_GROUPS = 1024 };

static bool supports_route(moe_vk_gpu *gpu, size_t experts, const moe_routing *routing) {
    return moe_vk_supports(gpu, experts, MOE_VK_MOST_EXPERTS, "experts") &&
           moe_vk_supports(gpu, routing->top_k, MOE_VK_MOST_TOP_K, "experts for each token") &&
           moe_vk_supports(gpu, routing->groups, MOE_VK_MOST_GROUPS, "groups of experts");
}

void moe_vk_check_route(moe_backend *backend, moe_selected_expert *selected, moe_view logits,
                        const moe_routing *routing) {
    (void)selected;
    supports_route(moe_vk_of(backend), logits.width, routing);
}

void moe_vk_route(moe_backend *backend, moe_selected_expert *selected, moe_view logits,
                  const moe_routing *routing) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    if (!logits.rows || !supports_route(gpu, logits.width, routing))
        return;
    moe_vk_routing op = {.logits = moe_vk_view_of(gpu, logits),
                         .selected = moe_vk_address(gpu, selected, 0),
                         .bias = moe_vk_address(gpu, routing->bias, 0),
                         .expert_scales = moe_vk_address(gpu, routing->expert_scales, 0),
                         .given = moe_vk_address(gpu, routing->given, 0),
                         .groups = (uint32_t)routing->groups,
                         .groups_kept = (uint32_t)routing->groups_kept,
                         .group_best = (uint32_t)routing->group_best,
                         .normalizes = routing->normalize,
                         .scale = routing->scale};
    moe_vk_kernel kernel = {MOE_VK_ROUTE,
                            moe_vk_threads(gpu, ROUTE_THREADS),
                            {(uint32_t)logits.width, (uint32_t)routing->top_k, routing->scoring,
                             routing->groups_kept < routing->groups}};
    size_t places = logits.rows * routing->top_k;
    moe_vk_range ranges[] = {
        moe_vk_range_of(op.logits, logits.rows, false),
        {op.selected, op.selected + places * sizeof *selected, true},
        {op.given, op.given ? op.given + places * sizeof(uint32_t) : 0, false}};
    moe_vk_grid grid = {logits.rows, 1, 1, .ranges = ranges, MOE_COUNT(ranges)};
    moe_vk_run(gpu, &kernel, grid, &op, sizeof op);
}

void moe_vk_check_select_rows(moe_backend *backend, moe_index_lists best,
                              const moe_index_search *search) {
    (void)best;
    moe_vk_supports_kv_quant(moe_vk_of(backend), search->keys.kv_quant);
}

static moe_vk_lists describe(moe_vk_gpu *gpu, moe_index_lists lists) {
    return (moe_vk_lists){moe_vk_address(gpu, lists.indexes, 0), (uint32_t)lists.most, 0};
}

// As many rows are searched together as the workspace has ranks for.
void moe_vk_select_rows(moe_backend *backend, moe_index_lists best,
                        const moe_index_search *search) {
    moe_vk_gpu *gpu = moe_vk_of(backend);
    size_t most = moe_max(gpu->step.positions / search->keys.ratio, 1);
    size_t row_bytes = 2 * most * sizeof(uint32_t);
    if (!moe_vk_supports_kv_quant(gpu, search->keys.kv_quant) ||
        !moe_vk_scratch_holds(gpu, row_bytes, "select_rows"))
        return;
    moe_vk_search op = {.weights = moe_vk_view_of(gpu, search->weights),
                        .best = describe(gpu, best),
                        .best_blocks = describe(gpu, search->best_blocks),
                        .within = describe(gpu, search->within),
                        .row_spans = gpu->step.row_table,
                        .queries = moe_vk_address(gpu, search->queries, 0),
                        .offset = search->keys.offset,
                        .ranks = gpu->scratch,
                        .heads = (uint32_t)search->heads,
                        .ratio = (uint32_t)search->keys.ratio,
                        .block = (uint32_t)search->block,
                        .most_candidates = (uint32_t)most};
    uint32_t width = (uint32_t)search->keys.width;
    bool aligned = width % 4 == 0 && (op.queries | op.offset) % 16 == 0;
    moe_vk_kernel rank = {MOE_VK_SELECTION, SEARCH_THREADS, {false, width, aligned}};
    moe_vk_kernel list = {MOE_VK_SELECTION, SEARCH_THREADS, {true}};
    bool all_are_kept = most <= best.most && !search->best_blocks.indexes;
    for (size_t rows; op.first_row < search->rows; op.first_row += (uint32_t)rows) {
        rows = moe_min(search->rows - op.first_row, gpu->scratch_bytes / row_bytes);
        size_t groups = moe_min(moe_ceil_div(8 * most, SEARCH_THREADS),
                                moe_ceil_div(MOST_RANKING_GROUPS, rows));
        if (!all_are_kept)
            moe_vk_run(gpu, &rank, (moe_vk_grid){groups, 1, rows, .rows = rows}, &op, sizeof op);
        moe_vk_run(gpu, &list, (moe_vk_grid){1, 1, rows, .rows = 0}, &op, sizeof op);
    }
}
