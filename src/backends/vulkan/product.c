#include "backends/vulkan/product.h"

#include <stdlib.h>
#include <string.h>

#include "backends/vulkan/ops.h"
#include "quant/codebooks.h"
#include "quant/traits.h"

// The specialization constants of weights.glsl, and of the shaders that include it.
enum {
    TYPE,
    LAYOUT,
    BLOCK_VALUES,
    BLOCK_BYTES,
    BITS,
    GROUP,
    SCALE_TYPE,
    ZERO,
    HALVED,
    OFFSET,
    INTEGER_CODES,
    GATED,
    ACTIVATION,
    ALIGNED_INPUT,
    MAY_ROUTE,
    MAY_FINISH,
    INT8,
    BLOCKS_EACH,
    CHUNK,
    LOOPS,
    DEPTH = BLOCKS_EACH,
};

enum {
    VECTOR_THREADS = 256,
    TILE_THREADS = 256,
    TRANSPOSED_THREADS = 128,
    // Each workgroup quantizes the whole input. So once there are enough to fill a large device,
    // its threads take more blocks, and past the most, it goes on to further rows.
    ENOUGH_GROUPS = 400,
    MOST_BLOCKS_EACH = 4,
    MOST_GROUPS = 2048,
    LEAST_GROUP_ROWS = 2,
    MOST_RANGES = 8,
    GENERAL_CHUNK = 8,
};

bool moe_vk_open_products(moe_vk_gpu *gpu) {
#define GRID(name) \
    { MOE_##name##_GRID, MOE_VK_##name##_GRID, sizeof MOE_##name##_GRID }
    const struct {
        const uint32_t *words;
        size_t start, bytes;
    } grids[] = {GRID(IQ1_S), GRID(IQ2_XXS), GRID(IQ2_XS), GRID(IQ2_S), GRID(IQ3_XXS), GRID(IQ3_S)};
    if (!(gpu->tasks = calloc(MOE_VK_MOST_TASKS, sizeof *gpu->tasks)) ||
        !(gpu->places = calloc(MOE_VK_MOST_PLACES, sizeof *gpu->places)))
        return moe_fail_memory(&gpu->error);
    uint32_t *codebooks = moe_vk_allocate(&gpu->base, MOE_VK_GRID_WORDS * sizeof(uint32_t));
    if (!codebooks)
        return moe_vk_check(gpu, VK_ERROR_OUT_OF_DEVICE_MEMORY);
    for (size_t i = 0; i < MOE_COUNT(grids); i++)
        moe_vk_write(&gpu->base, codebooks + grids[i].start, grids[i].words, grids[i].bytes);
    gpu->codebooks = moe_vk_address(gpu, codebooks, 0);
    return moe_vk_finish(gpu);
}

static moe_vk_matrix describe(moe_vk_gpu *gpu, const moe_matrix *matrix, size_t start,
                              size_t rows) {
    uint64_t planes[MOE_PLANES];
    for (moe_plane plane = 0; plane < MOE_PLANES; plane++)
        planes[plane] = matrix->plane[plane] ? moe_vk_address(gpu, matrix->plane[plane],
                                                              moe_plane_bytes(matrix, plane))
                                             : 0;
    return (moe_vk_matrix){.codes = planes[MOE_CODES],
                           .scales = planes[MOE_SCALES],
                           .offsets = planes[MOE_OFFSETS],
                           .factor = matrix->has_factor ? planes[MOE_OFFSETS] : 0,
                           .divisor = matrix->has_divisor ? planes[MOE_DIVISOR] : 0,
                           .start = (uint32_t)start,
                           .rows = (uint32_t)rows,
                           .cols = (uint32_t)matrix->cols,
                           .row_bytes = (uint32_t)moe_plane_stride(matrix, MOE_CODES),
                           .stored_rows = (uint32_t)matrix->stored_rows,
                           .first_row = (uint32_t)matrix->first_row,
                           .tile_rows = (uint32_t)moe_max(matrix->tile_rows, 1),
                           .tile_phase = (uint32_t)matrix->tile_phase};
}

static uint32_t layout_of(const moe_matrix *matrix, const moe_vk_task *task) {
    const moe_quant_traits *type = &MOE_TRAITS[matrix->encoding];
    if (!type->integer && (matrix->cols % MOE_BLOCK || matrix->group % 4))
        return MOE_VK_RAGGED;
    const moe_vk_matrix *w = &task->weights;
    uint64_t starts = w->codes | w->row_bytes | (type->values > 1 ? type->bytes : 0);
    uint64_t numbers = w->scales | w->offsets | w->divisor | task->bias;
    return starts % 16 || numbers % 4 ? MOE_VK_UNALIGNED : MOE_VK_ALIGNED;
}

// For a kernel that reads the input as floats.
static void describe_input(moe_vk_kernel *kernel, const moe_vk_products *products) {
    const moe_vk_product *op = &products->op;
    kernel->constants[GATED] = op->gate_step != 0;
    kernel->constants[ACTIVATION] = products->activation;
    kernel->constants[ALIGNED_INPUT] =
        moe_vk_view_is_aligned(op->x) && op->x.width % MOE_BLOCK == 0 && op->gate_step <= 1 &&
        op->value_distance % 4 == 0 && products->method != MOE_VK_TRANSPOSED;
}

static moe_vk_kernel kernel_for(const moe_vk_products *products, const moe_matrix *matrix,
                                const moe_vk_task *task) {
    const moe_vk_gpu *gpu = products->gpu;
    const moe_quant_traits *type = &MOE_TRAITS[matrix->encoding];
    moe_code_form form = moe_code_form_of(matrix);
    bool planar = !type->values;
    bool int8 = type->integer && gpu->base.precision == MOE_PRECISION_FAST &&
                products->method != MOE_VK_TRANSPOSED;
    bool general = moe_vk_prefers_general_shaders(gpu);
    bool dot = int8 && gpu->adapter.has_integer_dot;
    moe_vk_kernel kernel = {
        MOE_VK_PRODUCT_TRANSPOSED,
        moe_vk_threads(gpu, TRANSPOSED_THREADS),
        {[TYPE] = matrix->encoding,
         [LAYOUT] = layout_of(matrix, task),
         [BLOCK_VALUES] = type->values,
         [BLOCK_BYTES] = type->bytes,
         [BITS] = planar ? (uint32_t)matrix->bits : 8,
         [GROUP] = planar ? (uint32_t)moe_min(matrix->group, matrix->cols) : MOE_BLOCK,
         [SCALE_TYPE] = planar ? matrix->scale_type : MOE_F32,
         [ZERO] = form.zero,
         [HALVED] = form.halved,
         [OFFSET] = form.offset,
         [INTEGER_CODES] = type->integer,
         [MAY_ROUTE] = general || products->op.gather_k || products->op.scatter_k,
         [MAY_FINISH] = general || task->bias || task->weights.factor || task->weights.divisor,
         [INT8] = int8}};
    if (products->method != MOE_VK_BY_TILE || !int8)
        describe_input(&kernel, products);
    if (products->method == MOE_VK_BY_TILE) {
        kernel.shader = dot ? MOE_VK_PRODUCT_TILES_DOT : MOE_VK_PRODUCT_TILES;
        kernel.threads = TILE_THREADS;
        // That shader has no case for halves with offsets, which few types have.
        if (int8 && gpu->adapter.matrix_depth && !(form.halved && form.offset)) {
            kernel.shader = MOE_VK_PRODUCT_MATRICES;
            kernel.constants[DEPTH] = gpu->adapter.matrix_depth;
        }
    } else if (products->method == MOE_VK_BY_VECTOR) {
        kernel.shader = dot ? MOE_VK_PRODUCT_VECTOR_DOT : MOE_VK_PRODUCT_VECTOR;
        kernel.threads = moe_vk_threads(gpu, VECTOR_THREADS);
    }
    return kernel;
}

void moe_vk_add_task(moe_vk_products *products, moe_vk_task task, const moe_matrix *matrix,
                     size_t start, size_t rows) {
    if (!rows || !task.count)
        return;
    task.weights = describe(products->gpu, matrix, start, rows);
    moe_vk_kernel kernel = kernel_for(products, matrix, &task);
    if (products->count == MOE_VK_MOST_TASKS ||
        memcmp(&kernel, &products->kernel, sizeof kernel) != 0)
        moe_vk_run_tasks(products);
    products->kernel = kernel;
    products->gpu->tasks[products->count++] = task;
    products->most_tokens = moe_max(products->most_tokens, task.count);
    products->most_rows = moe_max(products->most_rows, rows);
    products->all_tokens += task.count;
    products->all_rows += rows * task.count;
}

static void quantize_input(moe_vk_products *products) {
    const moe_vk_product *op = &products->op;
    size_t threads = 4 * moe_ceil_div(op->x.width, MOE_BLOCK);
    moe_vk_kernel kernel = {MOE_VK_QUANTIZE, 64, {0}};
    describe_input(&kernel, products);
    moe_vk_grid grid = {moe_ceil_div(threads, kernel.threads), op->x.heads, products->input_rows,
                        .rows = 0};
    moe_vk_run(products->gpu, &kernel, grid, op, sizeof *op);
    products->is_quantized = true;
    products->has_begun = false;
}

// Sets how much a workgroup of product_vector.comp takes, and returns its rows.
static size_t share_rows(moe_vk_products *products, moe_vk_kernel *kernel, size_t cols) {
    size_t blocks = moe_ceil_div(cols, MOE_BLOCK), all = products->all_rows, each = 1;
    bool int8 = kernel->constants[INT8], general = moe_vk_prefers_general_shaders(products->gpu);
    while (int8 && !general && each < MOST_BLOCKS_EACH && blocks % (2 * each) == 0 &&
           (all * blocks > ENOUGH_GROUPS * each * kernel->threads ||
            blocks * LEAST_GROUP_ROWS > each * kernel->threads))
        each *= 2;
    size_t chunks = moe_ceil_div(blocks, moe_min(kernel->threads, int8 ? 256 : 128));
    size_t chunk = general ? GENERAL_CHUNK : moe_round_up(moe_ceil_div(blocks, chunks), each);
    size_t rows = kernel->threads / (chunk / each), passes = moe_ceil_div(all, rows * MOST_GROUPS);
    kernel->constants[BLOCKS_EACH] = (uint32_t)each;
    kernel->constants[CHUNK] = (uint32_t)chunk;
    kernel->constants[LOOPS] = general || chunks > 1 || passes > 1;
    products->op.group_rows = (uint32_t)(rows * passes);
    return rows * passes;
}

static moe_vk_grid grid_of(moe_vk_products *products, moe_vk_kernel *kernel) {
    size_t cols = products->gpu->tasks->weights.cols;
    moe_vk_grid grid = {products->most_tokens, 0, products->count, products->all_tokens,
                        .beside = products->has_begun};
    if (products->method == MOE_VK_BY_TILE) {
        grid.x = moe_ceil_div(grid.x, MOE_VK_TILE);
        bool matrices = products->kernel.shader == MOE_VK_PRODUCT_MATRICES;
        grid.y =
            moe_ceil_div(products->most_rows, matrices ? (size_t)MOE_VK_MATRIX_ROWS : MOE_VK_TILE);
    } else if (products->method == MOE_VK_BY_VECTOR) {
        grid.y = moe_ceil_div(products->most_rows, share_rows(products, kernel, cols));
    } else {
        grid.y = moe_ceil_div(8 * moe_ceil_div(cols, MOE_BLOCK), products->kernel.threads);
    }
    return grid;
}

// Returns how many, or 0 where a barrier costs little beside the product.
static size_t list_ranges(const moe_vk_products *products, moe_vk_range ranges[MOST_RANGES]) {
    const moe_vk_product *op = &products->op;
    if (products->method != MOE_VK_BY_VECTOR || products->places ||
        products->count + 2 > MOST_RANGES)
        return 0;
    size_t count = 0, selected = op->selected ? products->most_tokens : 0;
    // A gated input has its values beside its gates.
    moe_vk_view x = op->x;
    x.width = op->gate_step ? x.row_stride : x.width;
    ranges[count++] = moe_vk_range_of(x, products->input_rows, false);
    ranges[count++] =
        (moe_vk_range){op->selected, op->selected + selected * sizeof(moe_selected_expert), false};
    for (const moe_vk_task *task = products->gpu->tasks; count < products->count + 2; task++) {
        moe_vk_view to = {task->to, task->to_stride, op->place_stride,
                          (uint32_t)moe_max(op->scatter_k, 1), task->weights.rows};
        ranges[count++] = moe_vk_range_of(to, task->count / to.heads, true);
    }
    return count;
}

// The arguments are the op, its tasks, and the part of its list that they read.
static void dispatch(moe_vk_products *products) {
    moe_vk_gpu *gpu = products->gpu;
    moe_vk_kernel kernel = products->kernel;
    moe_vk_grid grid = grid_of(products, &kernel);
    moe_vk_range ranges[MOST_RANGES];
    grid.ranges = ranges;
    grid.range_count = list_ranges(products, ranges);
    size_t first = SIZE_MAX, end = 0;
    for (const moe_vk_task *task = gpu->tasks; task < gpu->tasks + products->count; task++) {
        first = moe_min(first, task->first);
        end = moe_max(end, task->first + task->count);
    }
    moe_vk_product op = products->op;
    size_t task_bytes = products->count * sizeof *gpu->tasks, list_start = sizeof op + task_bytes;
    size_t list_bytes = products->places ? (end - first) * sizeof *products->places
                                         : products->segment_count * sizeof *products->segments;
    uint64_t address;
    char *room = moe_vk_arguments(gpu, list_start + list_bytes, &address);
    if (!room)
        return;
    op.codebooks = gpu->codebooks;
    if (products->places) {
        op.places = address + list_start - first * sizeof *products->places;
        memcpy(room + list_start, products->places + first, list_bytes);
    } else if (products->segment_count > 1) {
        op.segments = address + list_start;
        memcpy(room + list_start, products->segments, list_bytes);
    }
    memcpy(room, &op, sizeof op);
    memcpy(room + sizeof op, gpu->tasks, task_bytes);
    moe_vk_dispatch(gpu, &kernel, grid, address);
}

void moe_vk_run_tasks(moe_vk_products *products) {
    if (!products->count)
        return;
    if (products->method == MOE_VK_BY_TILE && products->kernel.constants[INT8] &&
        !products->is_quantized)
        quantize_input(products);
    dispatch(products);
    products->count = products->most_tokens = products->most_rows = 0;
    products->all_tokens = products->all_rows = 0;
    products->has_begun = true;
}
