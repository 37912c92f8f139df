// The ops that multiply by weights: they quantize the activations, and deal tasks out to kernels.
#include "backends/cuda/ops.cuh"
#include "backends/cuda/product_schedule.cuh"

namespace moe {
namespace {

// Larger inputs go in several rounds, which bounds the workspace.
constexpr size_t MOST_INPUT_BYTES = 32 * MOE_MIB;
constexpr unsigned FEW_TOKENS = 32, TALL = 16384, SHORT_ROW = 2048;

// Quantizes a row of the input.
__global__ void __launch_bounds__(THREADS)
    quantize_kernel(const __grid_constant__ batch b, bool floats_too) {
    unsigned parts = ceil_div(b.in.width, BLOCK) * BLOCK_LANES,
             count = parts * unsigned(b.in.heads);
    unsigned index = blockIdx.y * blockDim.x + threadIdx.x;
    unsigned column = (index < count ? index % parts : parts) * PART;
    float *row = at(b.in, blockIdx.x, index / parts);
    // A fence would keep a dense product from fetching its weights early.
    if (b.top_k)
        await_earlier_as_fence();
    else
        await_earlier();
    part numbers = load_input(b, row, column).value(b);
    quantized_part q = quantize_part(numbers);
    if (index >= count)
        return;
#pragma unroll
    for (unsigned i = 0; i < PART; i++)
        if (b.gate && floats_too && column + i < b.in.width)
            row[column + i] = numbers.x[i];
    store_quantized(b.codes, b.scales, size_t(blockIdx.x) * count + index, q);
}

size_t blocks_of(const moe_view &view) {
    return view.heads * moe_ceil_div(view.width, BLOCK);
}

size_t quantized_row_bytes(const moe_view &view) {
    return blocks_of(view) * (BLOCK + sizeof(input_scale));
}

// Up to batch::FEW tasks over all the rows of `in`.
void multiply(gpu &g, moe_view in, task *tasks, size_t count, size_t head_rows, bool transposed) {
    size_t slack = 2 * DEVICE_ALIGNMENT, row_bytes = quantized_row_bytes(in);
    if (!fits(g, slack + row_bytes, g.scratch_bytes, "bytes of workspace for a product"))
        return;
    size_t most_rows = (g.scratch_bytes - slack) / row_bytes;
    for (size_t first = 0, rows; first < in.rows; first += rows) {
        rows = moe_min(in.rows - first, most_rows);
        carver scratch = {g.scratch, 0};
        batch b = batch_over(moe_view_rows(in, first, rows), scratch);
        b.head_rows = unsigned(head_rows);
        for (size_t i = 0; i < count; i++)
            tasks[i].tokens = unsigned(rows);
        schedule plan = plan_few(g, b, tasks, count, transposed);
        // For one short row, a launch of its own would cost more than the blocks' repeated work.
        if (plan.shares[TILES].count ||
            (plan.shares[VECTOR].count && (rows > 1 || in.width > SHORT_ROW || g.open.chain.count)))
            quantize(g, b);
        plan.run(g, b);
        for (size_t i = 0; i < count; i++)
            tasks[i].out += rows * tasks[i].row_stride;
    }
}

} // namespace

batch batch_over(moe_view in, carver &scratch) {
    batch b = {};
    b.in = in;
    b.codes = scratch.take<int8_t>(in.rows * blocks_of(in) * BLOCK);
    b.scales = scratch.take<input_scale>(in.rows * blocks_of(in));
    return b;
}

// As the last link of the open chain, if there is one.
void quantize(gpu &g, batch &b, bool floats_too) {
    size_t rows = b.in.rows, blocks = blocks_of(b.in), parts = blocks * BLOCK_LANES;
    if (g.open.chain.count && !b.gate) {
        auto words = [&](void *data, size_t block_bytes) {
            return moe_view_of(static_cast<float *>(data), rows, blocks * block_bytes / 4);
        };
        chain_op(g, op_of(row_kind::QUANTIZE), b.in, words(b.codes, BLOCK), b.in,
                 words(b.scales, sizeof(input_scale)));
    } else {
        auto threads = unsigned(moe_min(moe_round_up(parts, WARP), THREADS));
        launch(g, quantize_kernel, {{unsigned(rows), blocks_for(parts, threads)}, threads}, b,
               floats_too);
        g.queue.fenced = b.top_k;
    }
    b.quantized = true;
    b.gate = nullptr;
}

product_kernel kernel_of(const gpu &g, unsigned kind, product_work work) {
    switch (kind) {
    case VECTOR:
        return vector_product(g, work);
    case TILES:
        return tile_product(g, work);
    case FEW_FLOATS:
    case MANY_FLOATS:
        return float_product(g, work, kind == FEW_FLOATS);
    default:
        return exact_product(kind == TRANSPOSED);
    }
}

unsigned row_bytes_of(const weights &w) {
    return w.stride(MOE_CODES) + w.stride(MOE_SCALES) + w.stride(MOE_OFFSETS);
}

kernel_kind kind_of(const gpu &g, const batch &b, const task &t) {
    if (g.base.precision == MOE_PRECISION_F32)
        return EXACT;
    if (!t.w.quantized)
        return b.chosen || t.tokens <= FEW_TOKENS ? FEW_FLOATS : MANY_FLOATS;
    // A matrix of the usual height has too few large tiles to fill the GPU.
    bool few_tiles = !b.top_k && t.tokens <= FEW_TOKENS && t.outputs <= TALL;
    bool few = b.chosen || few_tiles || t.tokens <= VECTOR_TOKENS;
    return few && vector_serves(g, {t.w.cols, row_bytes_of(t.w), 1, 1, 1, true}) ? VECTOR : TILES;
}

task task_of(const moe_matrix &matrix, moe_view out, size_t first_token, size_t tokens) {
    return {weights_of(matrix),
            0,
            unsigned(out.width),
            unsigned(first_token),
            unsigned(tokens),
            0,
            0,
            out.data,
            out.row_stride,
            out.head_stride};
}

void schedule::run(gpu &g, const batch &all) const {
    for (const share &s : shares) {
        if (!s.count)
            continue;
        end_chain(g);
        batch b = all;
        b.count = s.count;
        b.tiles = s.tiles;
        b.tile = s.kernel.tile;
        b.chosen_early = b.chosen && g.queue.fenced;
        if (b.table)
            b.table += s.first;
        else
            memcpy(b.few, all.few + s.first, s.count * sizeof(task));
        unsigned heads = unsigned(b.in.heads), blocks = b.grouped ? UINT_MAX : s.tiles;
        if (s.kernel.most_blocks)
            blocks = min(blocks, max(s.kernel.most_blocks / heads, 1U));
        b.warms_up = starts_early(g, blocks * heads) && !b.chosen;
        launch(g, s.kernel.function, {{blocks, heads}, s.kernel.threads, s.kernel.shared_bytes}, b);
        g.queue.fenced = true;
    }
}

schedule plan_few(const gpu &g, batch &b, const task *tasks, size_t count, bool transposed) {
    return {g, b, tasks, count, transposed, [&](unsigned at, const task &t) { b.few[at] = t; }};
}

void load_products(gpu &g) {
    load_kernels(g, quantize_kernel);
    for (unsigned kind = 0; kind < KINDS; kind++)
        for (bool tuned : {false, true})
            load_kernels(g, kernel_of(g, kind, {BLOCK, BLOCK, 1, 1, 1, tuned}).function);
}

size_t product_scratch(const moe_limits &limits) {
    // At worst, heads are so narrow that each number has a block to itself.
    size_t least = quantized_row_bytes({nullptr, 1, limits.input_width, 1, 0, 0});
    size_t all = limits.rows * quantized_row_bytes(moe_view_of(nullptr, 1, limits.input_width));
    return 2 * DEVICE_ALIGNMENT + moe_max(least, moe_min(all, MOST_INPUT_BYTES));
}

void matmul(moe_backend *backend, moe_view in, const moe_product *products, size_t count) {
    task tasks[batch::FEW];
    for (size_t i = 0; i < count; i++)
        tasks[i] = task_of(*products[i].weights, products[i].out, 0, in.rows);
    multiply(enter(backend), in, tasks, count, 0, false);
}

void matmul_heads(moe_backend *backend, moe_view out, moe_view in, const moe_head_weights *heads) {
    task t = task_of(*heads->weights, out, 0, in.rows);
    t.first_row = unsigned(heads->first_row);
    multiply(enter(backend), in, &t, 1, heads->head_rows, heads->transposed);
}

} // namespace moe
