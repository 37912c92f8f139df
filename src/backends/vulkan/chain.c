// Chains: consecutive ops that stay within a row share a dispatch, in which one workgroup takes
// each row through all of them. That saves the barrier between every two.
#include <string.h>

#include "backends/vulkan/ops.h"

// A wider op that goes number by number is worth a dispatch of its own, with many workgroups a row.
enum { CHAIN_THREADS = 512, WIDEST_CHAINED = 16384 };

static size_t list_accesses(const moe_vk_row_op *op, size_t rows, moe_vk_access accesses[4]) {
    const moe_vk_view *views[] = {&op->to, &op->x, &op->y, &op->z};
    size_t count = 0;
    for (size_t i = 0; i < MOE_COUNT(views); i++) {
        const moe_vk_view *view = views[i];
        size_t floats = (size_t)(view->heads - 1) * view->head_stride + view->width;
        if (view->data)
            accesses[count++] = (moe_vk_access){view->data, floats * sizeof(float),
                                                rows > 1 ? view->row_stride * sizeof(float) : 0,
                                                .written = view == &op->to};
    }
    return count;
}

// Whether one row's part of `a` can meet another row's part of `b`.
static bool crosses_rows(const moe_vk_access *a, const moe_vk_access *b, size_t rows) {
    uint64_t a_end = a->start + a->bytes, b_end = b->start + b->bytes;
    if (rows == 1 || !(a->written || b->written) ||
        a->start >= b_end + (rows - 1) * b->row_stride ||
        b->start >= a_end + (rows - 1) * a->row_stride)
        return false;
    return a->row_stride != b->row_stride ||
           moe_max(a_end, b_end) - moe_min(a->start, b->start) > a->row_stride;
}

static bool joins(const moe_vk_pending *chain, size_t rows, const moe_vk_access *accesses,
                  size_t count) {
    if (rows != chain->rows || chain->count == MOE_VK_MOST_CHAINED)
        return false;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < chain->access_count; j++)
            if (crosses_rows(&accesses[i], &chain->accesses[j], rows))
                return false;
    return true;
}

// `parts` workgroups share each row.
static void dispatch(moe_vk_gpu *gpu, size_t parts) {
    moe_vk_pending *chain = &gpu->pending;
    size_t count = chain->count, bytes = count * sizeof *chain->ops;
    chain->count = chain->access_count = 0;
    // Ops outside a step's rows use no positions.
    moe_vk_chain head = {chain->rows <= gpu->step.rows ? gpu->step.row_table : 0, (uint32_t)count,
                         0};
    uint64_t address;
    char *room = moe_vk_arguments(gpu, sizeof head + bytes, &address);
    if (!room)
        return;
    memcpy(room, &head, sizeof head);
    memcpy(room + sizeof head, chain->ops, bytes);
    moe_vk_dispatch(gpu, &(moe_vk_kernel){MOE_VK_ROWS, moe_vk_threads(gpu, CHAIN_THREADS), {0}},
                    (moe_vk_grid){chain->rows, parts, 1, .rows = 0}, address);
}

void moe_vk_run_chain(moe_vk_gpu *gpu) {
    if (gpu->pending.count)
        dispatch(gpu, 1);
}

void moe_vk_chain_op(moe_vk_gpu *gpu, size_t rows, const moe_vk_row_op *op) {
    if (!op->x.data) // an empty view, or a failure
        return;
    moe_vk_pending *chain = &gpu->pending;
    moe_vk_access accesses[4];
    size_t count = list_accesses(op, rows, accesses), numbers = (size_t)op->x.heads * op->x.width;
    bool alone = op->kind <= MOE_VK_INJECT_STREAMS && numbers > WIDEST_CHAINED;
    if (alone || !joins(chain, rows, accesses, count))
        moe_vk_run_chain(gpu);
    chain->rows = rows;
    chain->ops[chain->count++] = *op;
    memcpy(chain->accesses + chain->access_count, accesses, count * sizeof *accesses);
    chain->access_count += count;
    if (alone)
        dispatch(gpu, moe_ceil_div(numbers, (size_t)MOE_VK_NUMBERS_EACH * CHAIN_THREADS));
}
