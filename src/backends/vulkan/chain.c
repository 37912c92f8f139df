// Chains: ops that stay within a row and have one shape share a dispatch, in which each thread
// takes a few numbers through all of them in its registers. That saves the barrier, and the trip to
// memory, between every two. Chains that share no memory run side by side.
#include <string.h>

#include "backends/vulkan/ops.h"

enum { TO, X, Y, Z, VIEWS };
enum { TEAM, ALIGNED, WIDE, COUNT, FORMS }; // the specialization constants of rows.comp
enum { THREADS = 128, WIDEST_TEAM = 1024, NUMBERS_EACH = 4 };

static moe_vk_view *view_at(moe_vk_link *link, size_t index) {
    moe_vk_view *views[] = {&link->op.to, &link->op.x, &link->op.y, &link->op.z};
    return views[index];
}

static bool sums_heads(const moe_vk_link *link) {
    return link->kind == MOE_VK_COMBINE || link->kind == MOE_VK_GATHER_STREAMS;
}

static bool stores_state(const moe_vk_link *link) {
    return link->kind == MOE_VK_KV_STORE || link->kind == MOE_VK_COMPRESSED_KV_STORE;
}

static bool needs_whole_heads(const moe_vk_link *link) {
    return link->kind == MOE_VK_NORM || link->kind == MOE_VK_ROPE ||
           (link->kind == MOE_VK_KV_STORE && link->op.cache.type == MOE_KV_TYPE_INT8);
}

// The view whose numbers are shared out among the threads.
static moe_vk_view shape_of(const moe_vk_link *link) {
    return sums_heads(link) || link->kind == MOE_VK_ROPE_ANGLES ? link->op.to : link->op.x;
}

static uint32_t access_of(moe_vk_link *link, size_t index) {
    const moe_vk_view *view = view_at(link, index);
    if (!view->data)
        return MOE_VK_ABSENT;
    bool by_op = index == TO ? stores_state(link) || link->kind == MOE_VK_NOTE_NONFINITE
                             : sums_heads(link) || link->kind == MOE_VK_ROPE_ANGLES ||
                                   (link->kind == MOE_VK_ROPE && index == Y);
    return by_op                                 ? MOE_VK_BY_OP
           : view->width == shape_of(link).width ? MOE_VK_BY_NUMBER
                                                 : MOE_VK_BY_HEAD;
}

// Whether every thread has the same numbers of both views.
static bool coincide(moe_vk_link *a, size_t i, moe_vk_link *b, size_t j) {
    return access_of(a, i) == MOE_VK_BY_NUMBER && access_of(b, j) == MOE_VK_BY_NUMBER &&
           memcmp(view_at(a, i), view_at(b, j), sizeof(moe_vk_view)) == 0;
}

static moe_vk_range range_of(moe_vk_link *link, size_t index, size_t rows) {
    return moe_vk_range_of(*view_at(link, index), rows, index == TO);
}

typedef enum { UNRELATED, IN_REGISTERS, THROUGH_MEMORY } dependence;

static dependence depends(moe_vk_link *later, size_t rows, moe_vk_waiting_chain *chain) {
    dependence found = UNRELATED;
    for (moe_vk_link *earlier = chain->links; earlier < chain->links + chain->count; earlier++) {
        // A copy may name by address what another op stores by position.
        if ((stores_state(earlier) && later->kind == MOE_VK_COPY) ||
            (stores_state(later) && earlier->kind == MOE_VK_COPY))
            return THROUGH_MEMORY;
        for (size_t i = 0; i < VIEWS; i++)
            for (size_t j = 0; j < (i == TO ? VIEWS : 1); j++) {
                if (!moe_vk_ranges_conflict(range_of(earlier, i, chain->rows),
                                            range_of(later, j, rows)))
                    continue;
                if (!coincide(earlier, i, later, j))
                    return THROUGH_MEMORY;
                found = IN_REGISTERS;
            }
    }
    return found;
}

// Where op `place` gets one of its inputs.
static uint32_t source_of(moe_vk_waiting_chain *chain, size_t place, size_t index) {
    for (size_t earlier = place; earlier--;)
        if (coincide(&chain->links[earlier], TO, &chain->links[place], index))
            return MOE_VK_FIRST_RESULT + (uint32_t)earlier;
    return access_of(&chain->links[place], index);
}

static uint32_t form_of(moe_vk_waiting_chain *chain, size_t place) {
    moe_vk_link *link = &chain->links[place];
    uint32_t stores = access_of(link, TO) == MOE_VK_BY_NUMBER;
    for (size_t later = place + 1; later < chain->count; later++)
        stores &= !coincide(link, TO, &chain->links[later], TO);
    uint32_t form = link->kind;
    for (size_t index = X; index < VIEWS; index++)
        form |= source_of(chain, place, index) << 4 * index;
    return form | stores << 4 * MOE_VK_STORES_FIELD | link->variant << 4 * MOE_VK_VARIANT_FIELD;
}

static bool is_aligned(moe_vk_link *link) {
    for (size_t index = 0; index < VIEWS; index++) {
        const moe_vk_view *view = view_at(link, index);
        bool in_vectors =
            access_of(link, index) == MOE_VK_BY_NUMBER || (sums_heads(link) && view->width > 1);
        if (in_vectors && !moe_vk_view_is_aligned(*view))
            return false;
    }
    return true;
}

// The threads that share a head. Their number decides a norm's bits.
static uint32_t team_for(const moe_vk_gpu *gpu, size_t width, size_t most) {
    uint32_t team = gpu->adapter.lanes;
    while ((size_t)team * NUMBERS_EACH < width &&
           team <= moe_min(most, gpu->adapter.most_threads) / 2)
        team *= 2;
    return team;
}

static bool is_wide(const moe_vk_gpu *gpu, size_t width) {
    return width > (size_t)NUMBERS_EACH * team_for(gpu, width, WIDEST_TEAM);
}

// Returns how many, or 0 for a chain that stores state, whose addresses only the device works out.
static size_t list_ranges(moe_vk_waiting_chain *chain, moe_vk_range *ranges) {
    size_t count = 0;
    for (moe_vk_link *link = chain->links; link < chain->links + chain->count; link++) {
        if (stores_state(link))
            return 0;
        for (size_t index = 0; index < VIEWS; index++)
            if (view_at(link, index)->data)
                ranges[count++] = range_of(link, index, chain->rows);
    }
    return count;
}

static void dispatch(moe_vk_gpu *gpu, moe_vk_waiting_chain *chain, bool beside) {
    moe_vk_kernel kernel = {MOE_VK_ROWS, 0, {[ALIGNED] = true, [COUNT] = (uint32_t)chain->count}};
    struct {
        moe_vk_chain head;
        moe_vk_row_op ops[MOE_VK_MOST_CHAINED];
    } arguments = {.head = {gpu->step.row_table, chain->heads, chain->width}};
    bool whole = false;
    for (size_t i = 0; i < chain->count; i++) {
        arguments.ops[i] = chain->links[i].op;
        kernel.constants[FORMS + i] = form_of(chain, i);
        kernel.constants[ALIGNED] &= is_aligned(&chain->links[i]);
        whole |= needs_whole_heads(&chain->links[i]);
    }
    uint32_t team = team_for(gpu, chain->width, whole ? WIDEST_TEAM : THREADS);
    kernel.threads = (uint32_t)moe_max(team, THREADS);
    kernel.constants[TEAM] = team;
    kernel.constants[WIDE] = whole && is_wide(gpu, chain->width);
    size_t parts = whole ? 1 : moe_ceil_div(chain->width, (size_t)NUMBERS_EACH * team);
    moe_vk_range ranges[MOE_VK_MOST_CHAINED * VIEWS];
    moe_vk_grid grid = {.x = chain->rows,
                        .y = moe_ceil_div(chain->heads, kernel.threads / team),
                        .z = parts,
                        .beside = beside,
                        .ranges = ranges,
                        .range_count = list_ranges(chain, ranges)};
    moe_vk_run(gpu, &kernel, grid, &arguments,
               sizeof arguments.head + chain->count * sizeof *arguments.ops);
}

void moe_vk_run_chains(moe_vk_gpu *gpu) {
    size_t count = gpu->chain_count;
    gpu->chain_count = 0; // since a dispatch first runs the chains that wait
    for (size_t i = 0; i < count; i++)
        dispatch(gpu, &gpu->chains[i], i > 0);
}

// The same op on the chain's shape, if there is such an op.
static moe_vk_link reshaped(moe_vk_link link, moe_vk_waiting_chain *chain) {
    moe_vk_link other = link;
    if (link.kind == MOE_VK_ROPE && link.op.x.width < chain->width) {
        // It passes the rest of each head on, which the chain must have written itself.
        other.op.to.width = other.op.x.width = chain->width;
        return coincide(&chain->links[chain->count - 1], TO, &other, TO) ? other : link;
    }
    if (link.kind > MOE_VK_SCALE_BY_POSITION || link.op.x.heads > 1 || chain->heads == 1 ||
        link.op.x.width != chain->heads * chain->width)
        return link;
    for (size_t index = 0; index < VIEWS; index++) {
        moe_vk_view *view = view_at(&other, index);
        if (access_of(&link, index) == MOE_VK_BY_NUMBER)
            *view = (moe_vk_view){view->data, view->row_stride, chain->width, chain->heads,
                                  chain->width};
    }
    return other;
}

static bool join(const moe_vk_gpu *gpu, moe_vk_waiting_chain *chain, size_t rows,
                 moe_vk_link link) {
    link = reshaped(link, chain);
    moe_vk_view shape = shape_of(&link);
    if (chain->count == MOE_VK_MOST_CHAINED || rows != chain->rows || shape.heads != chain->heads ||
        shape.width != chain->width || (needs_whole_heads(&link) && is_wide(gpu, shape.width)) ||
        depends(&link, rows, chain) == THROUGH_MEMORY)
        return false;
    chain->links[chain->count++] = link;
    return true;
}

void moe_vk_chain_op(moe_vk_gpu *gpu, size_t rows, moe_vk_link link) {
    if (!link.op.x.data) // an empty view, or a failure
        return;
    for (size_t index = 0; index < VIEWS; index++) { // so that the same numbers have equal views
        moe_vk_view *view = view_at(&link, index);
        view->row_stride *= rows > 1;
        view->head_stride *= view->heads > 1;
    }
    size_t related = 0, which = 0;
    for (size_t i = 0; i < gpu->chain_count; i++)
        if (depends(&link, rows, &gpu->chains[i]) != UNRELATED) {
            related++;
            which = i;
        }
    for (size_t i = 0; i < gpu->chain_count; i++)
        if ((!related || (related == 1 && i == which)) && join(gpu, &gpu->chains[i], rows, link))
            return;
    if (related || gpu->chain_count == MOE_VK_MOST_CHAINS)
        moe_vk_run_chains(gpu);
    moe_vk_view shape = shape_of(&link);
    gpu->chains[gpu->chain_count++] =
        (moe_vk_waiting_chain){rows, 1, shape.heads, shape.width, {link}};
}
