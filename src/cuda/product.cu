// The ops that multiply by weights: they quantize the activations, and deal tasks out to kernels.
#include "cuda/product.cuh"

#include "cuda/ops.cuh"

namespace moe {
namespace {

// Larger inputs and more picks go in several rounds, which bounds the workspace.
constexpr size_t MOST_INPUT_BYTES = 32 * MOE_MIB;
constexpr size_t ROUND_PICKS = 8192, ROUND_JOBS = batch::MOST / 2;

// Quantizes a row of the input. A gate's product also replaces the floats.
__global__ void __launch_bounds__(THREADS) quantize_kernel(const __grid_constant__ batch b) {
    unsigned blocks = ceil_div(b.in.width, BLOCK), row_blocks = blocks * unsigned(b.in.heads);
    unsigned index = (blockIdx.y * THREADS + threadIdx.x) / BLOCK_LANES;
    unsigned block = index < row_blocks ? index % blocks : blocks;
    float *row = at(b.in, blockIdx.x, index / blocks);
    input_part part = load_part(b, row, block);
    quantized_part q = quantize_part(part);
    if (index >= row_blocks)
        return;
#pragma unroll
    for (unsigned i = 0; i < PART; i++)
        if (b.gate && part_column(block) + i < b.in.width)
            row[part_column(block) + i] = part.x[i];
    size_t place = size_t(blockIdx.x) * row_blocks + index;
    reinterpret_cast<uint32_t *>(b.codes)[place * BLOCK_LANES + threadIdx.x % BLOCK_LANES] =
        q.codes;
    if (threadIdx.x % BLOCK_LANES == 0)
        b.scales[place] = q.about;
}

// Hands out consecutive parts of the workspace. Without memory, it only measures.
struct carver {
    char *memory;
    size_t used;

    template <typename T> T *take(size_t count) {
        size_t start = used;
        used += moe_round_up(count * sizeof(T), DEVICE_ALIGNMENT);
        return memory ? reinterpret_cast<T *>(memory + start) : nullptr;
    }
};

size_t blocks_of(const moe_view &view) {
    return view.heads * moe_ceil_div(view.width, BLOCK);
}

size_t quantized_row_bytes(const moe_view &view) {
    return blocks_of(view) * (BLOCK + sizeof(input_scale));
}

batch batch_over(moe_view in, carver &scratch) {
    batch b = {};
    b.in = in;
    b.codes = scratch.take<int8_t>(in.rows * blocks_of(in) * BLOCK);
    b.scales = scratch.take<input_scale>(in.rows * blocks_of(in));
    return b;
}

void quantize(gpu &g, const batch &b) {
    dim3 grid = {unsigned(b.in.rows), blocks_for(blocks_of(b.in) * BLOCK_LANES, THREADS)};
    launch(g, quantize_kernel, {grid}, b);
}

enum kernel_kind { VECTOR, TILES, FEW_FLOATS, MANY_FLOATS, EXACT, TRANSPOSED, KINDS };

product_kernel kernel_of(unsigned kind, size_t cols, size_t outputs_each) {
    switch (kind) {
    case VECTOR:
        return vector_product(unsigned(cols), unsigned(outputs_each));
    case TILES:
        return tile_product();
    case FEW_FLOATS:
    case MANY_FLOATS:
        return float_product(kind == FEW_FLOATS);
    default:
        return exact_product(kind == TRANSPOSED);
    }
}

kernel_kind kind_of(const gpu &g, const task &t) {
    if (g.base.precision == MOE_PRECISION_F32)
        return EXACT;
    if (t.w.quantized)
        return t.tokens <= VECTOR_TOKENS ? VECTOR : TILES;
    return t.tokens <= 16 ? FEW_FLOATS : MANY_FLOATS;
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

// The tasks over one input, ordered by the kernel that runs them.
struct schedule {
    struct share {
        product_kernel kernel;
        unsigned first, count, tiles, most_tokens;
        size_t outputs;
    } shares[KINDS] = {};

    // Passes each task to `emit` with its place in the new order, and its tiles numbered.
    template <typename Emit>
    schedule(const gpu &g, const task *tasks, size_t count, const moe_view &in, bool transposed,
             Emit emit) {
        auto kind_at = [&](size_t i) { return transposed ? TRANSPOSED : kind_of(g, tasks[i]); };
        for (size_t i = 0; i < count; i++)
            shares[kind_at(i)].outputs += tasks[i].outputs * in.heads;
        for (unsigned kind = 0, emitted = 0; kind < KINDS; kind++) {
            share &s = shares[kind];
            if (!s.outputs)
                continue;
            s.kernel = kernel_of(kind, in.width, moe_ceil_div(s.outputs, g.multiprocessors));
            s.first = emitted;
            for (size_t i = 0; i < count; i++) {
                if (kind_at(i) != kind)
                    continue;
                task t = tasks[i];
                t.first_tile = s.tiles;
                t.tiles = ceil_div(t.outputs, s.kernel.tile.outputs) *
                          ceil_div(t.tokens, s.kernel.tile.tokens);
                s.count++;
                s.tiles += t.tiles;
                s.most_tokens = max(s.most_tokens, t.tokens);
                emit(emitted++, t);
            }
        }
    }

    void run(gpu &g, const batch &all) const {
        for (const share &s : shares) {
            if (!s.count)
                continue;
            batch b = all;
            b.count = s.count;
            b.tile = s.kernel.tile;
            if (b.table)
                b.table += s.first;
            else
                memcpy(b.few, all.few + s.first, s.count * sizeof(task));
            size_t shared_bytes = s.kernel.shared_bytes_per_token * s.most_tokens;
            launch(g, s.kernel.function, {{s.tiles, unsigned(b.in.heads)}, THREADS, shared_bytes},
                   b);
        }
    }
};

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
        schedule plan(g, tasks, count, in, transposed,
                      [&](unsigned place, const task &t) { b.few[place] = t; });
        if (plan.shares[TILES].count)
            quantize(g, b);
        plan.run(g, b);
        for (size_t i = 0; i < count; i++)
            tasks[i].out += rows * tasks[i].row_stride;
    }
}

// The two products of experts, gate and up and then down, for one round of picks.
struct expert_round {
    batch first, second;
    moe_view gates; // `second.in` has the same strides
    char *tables;   // the picks, then the tasks
    size_t capacity;

    size_t jobs = 0, picks = 0;
    task first_tasks[2 * ROUND_JOBS], second_tasks[ROUND_JOBS];
    bool input_quantized = false;

    expert_round(carver &scratch, moe_view in, size_t picks_each, size_t inner) {
        capacity = moe_min(in.rows * picks_each, ROUND_PICKS);
        tables = scratch.take<char>((capacity + 1) * sizeof(uint32_t) +
                                    3 * moe_min(capacity, ROUND_JOBS) * sizeof(task));
        float *inner_rows = scratch.take<float>(2 * capacity * inner);
        gates = moe_view_of(inner_rows, capacity, inner);
        first = batch_over(in, scratch);
        second = batch_over(inner_rows ? moe_view_rows(gates, capacity, capacity) : gates, scratch);
        first.picks = second.picks = unsigned(picks_each);
        first.gather = second.scatter = reinterpret_cast<const uint32_t *>(tables);
    }

    // Takes as many of the picks as there is room for.
    size_t add(gpu &g, moe_view out, const moe_expert &expert, const uint32_t *chosen,
               size_t count) {
        count = moe_min(count, capacity - picks);
        first_tasks[2 * jobs] = task_of(expert.gate, gates, picks, count);
        first_tasks[2 * jobs + 1] = task_of(expert.up, second.in, picks, count);
        second_tasks[jobs++] = task_of(expert.down, out, picks, count);
        moe_buffer_append(&g.tables, chosen, count * sizeof *chosen);
        picks += count;
        return count;
    }

    bool full() const {
        return picks == capacity || jobs == ROUND_JOBS;
    }

    schedule plan(gpu &g, batch &b, const task *tasks, size_t count) const {
        b.table = reinterpret_cast<const task *>(tables + g.tables.length);
        return {
            g,     tasks,
            count, b.in,
            false, [&](unsigned, const task &t) { moe_buffer_append(&g.tables, &t, sizeof t); }};
    }

    void run(gpu &g) {
        const uint32_t padding = 0;
        moe_buffer_append(&g.tables, &padding, g.tables.length % alignof(task));
        schedule first_plan = plan(g, first, first_tasks, 2 * jobs);
        schedule second_plan = plan(g, second, second_tasks, jobs);
        write_tables(g, tables);
        if (first_plan.shares[TILES].count && !input_quantized) {
            quantize(g, first);
            input_quantized = true;
        }
        first_plan.run(g, first);
        second.in.rows = picks;
        second.gate = gates.data;
        if (second_plan.shares[VECTOR].count < jobs) { // only that kernel applies the gate itself
            quantize(g, second);
            second.gate = nullptr;
        }
        second_plan.run(g, second);
        jobs = picks = 0;
    }
};

} // namespace

void load_products(gpu &g) {
    load_kernels(g, quantize_kernel);
    for (unsigned kind = 0; kind < KINDS; kind++)
        load_kernels(g, kernel_of(kind, BLOCK, 1).function);
}

size_t product_scratch(const moe_limits &limits) {
    // At worst, heads are so narrow that each number has a block to itself.
    size_t least = quantized_row_bytes({nullptr, 1, limits.input_width, 1, 0, 0});
    size_t all = limits.rows * quantized_row_bytes(moe_view_of(nullptr, 1, limits.input_width));
    carver scratch = {};
    expert_round(scratch, moe_view_of(nullptr, limits.rows, limits.expert_input), limits.picks,
                 limits.expert_inner);
    return moe_max(scratch.used,
                   2 * DEVICE_ALIGNMENT + moe_max(least, moe_min(all, MOST_INPUT_BYTES)));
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

void experts(moe_backend *backend, moe_view out, moe_view in, const moe_expert_job *jobs,
             size_t count, float limit) {
    if (!count)
        return;
    gpu &g = enter(backend);
    carver scratch = {g.scratch, 0};
    expert_round round(scratch, in, out.heads, jobs[0].weights.gate.rows);
    round.second.limit = limit;
    if (!fits(g, scratch.used, g.scratch_bytes, "bytes of workspace for experts"))
        return;
    for (const moe_expert_job *job = jobs; job < jobs + count; job++)
        for (size_t done = 0; done < job->count;) {
            done += round.add(g, out, job->weights, job->picks + done, job->count - done);
            if (round.full())
                round.run(g);
        }
    if (round.jobs)
        round.run(g);
}

} // namespace moe
