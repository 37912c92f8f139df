// The ops that multiply by weights: they quantize the activations, and deal tasks out to kernels.
#include "backends/cuda/product.cuh"

#include "backends/cuda/expert_activation.cuh"
#include "backends/cuda/ops.cuh"

namespace moe {
namespace {

// Larger inputs and more selections go in several rounds, which bounds the workspace.
constexpr size_t MOST_INPUT_BYTES = 32 * MOE_MIB;
constexpr size_t ROUND_SELECTED = 9216, ROUND_JOBS = batch::MOST / 2;
constexpr unsigned FEW_TOKENS = 32, FEW_SELECTED = 16, TALL = 16384;

// Quantizes a row of the input. A gate's product may also replace the floats.
__global__ void __launch_bounds__(THREADS)
    quantize_kernel(const __grid_constant__ batch b, bool floats_too) {
    unsigned parts = ceil_div(b.in.width, BLOCK) * BLOCK_LANES,
             count = parts * unsigned(b.in.heads);
    unsigned index = blockIdx.y * blockDim.x + threadIdx.x;
    unsigned column = (index < count ? index % parts : parts) * PART;
    float *row = at(b.in, blockIdx.x, index / parts);
    await_earlier_as_fence();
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

// As the last link of the open chain, if there is one.
void quantize(gpu &g, batch &b, bool floats_too = false) {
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
        g.queue.fenced = true;
    }
    b.quantized = true;
    b.gate = nullptr;
}

enum kernel_kind { VECTOR, TILES, FEW_FLOATS, MANY_FLOATS, EXACT, TRANSPOSED, KINDS };

product_kernel kernel_of(const gpu &g, unsigned kind, product_work work) {
    switch (kind) {
    case VECTOR:
        return vector_product(g, work);
    case TILES:
        return tile_product(g, work);
    case FEW_FLOATS:
    case MANY_FLOATS:
        return float_product(kind == FEW_FLOATS);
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

// The tasks over one input, ordered by the kernel that runs them.
struct schedule {
    struct share {
        product_kernel kernel;
        product_work work;
        unsigned first, count, tiles;
    } shares[KINDS] = {};

    // Passes each task to `emit` with its place in the new order, and its tiles numbered.
    template <typename Emit>
    schedule(const gpu &g, const batch &b, const task *tasks, size_t count, bool transposed,
             Emit emit) {
        auto kind_at = [&](size_t i) { return transposed ? TRANSPOSED : kind_of(g, b, tasks[i]); };
        for (size_t i = 0; i < count; i++) {
            product_work &work = shares[kind_at(i)].work;
            size_t outputs = tasks[i].outputs * b.in.heads, tokens = tasks[i].tokens;
            work.tuned =
                (work.tuned || !work.outputs) && tasks[i].w.decoder != decoder_kind::SCALAR;
            work.cols = unsigned(b.in.width);
            work.row_bytes = max(work.row_bytes, row_bytes_of(tasks[i].w));
            work.tokens = max(work.tokens, b.chosen ? 1 : tasks[i].tokens);
            work.outputs += b.chosen ? outputs * tokens : outputs;
            work.products += outputs * tokens;
        }
        for (unsigned kind = 0, emitted = 0; kind < KINDS; kind++) {
            share &s = shares[kind];
            if (!s.work.outputs)
                continue;
            s.kernel = kernel_of(g, kind, s.work);
            if (b.chosen)
                s.kernel.tile.tokens = 1;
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
                emit(emitted++, t);
            }
        }
    }

    // Whether a kernel reads the input as floats, and so cannot apply a gate.
    bool takes_floats() const {
        return shares[FEW_FLOATS].count || shares[MANY_FLOATS].count || shares[EXACT].count;
    }

    void run(gpu &g, const batch &all) const {
        for (const share &s : shares) {
            if (!s.count)
                continue;
            end_chain(g);
            batch b = all;
            b.count = s.count;
            b.tile = s.kernel.tile;
            b.chosen_early = b.chosen && g.queue.fenced;
            if (b.table)
                b.table += s.first;
            else
                memcpy(b.few, all.few + s.first, s.count * sizeof(task));
            launch(g, s.kernel.function,
                   {{s.tiles, unsigned(b.in.heads)}, THREADS, s.kernel.shared_bytes}, b);
            g.queue.fenced = true;
        }
    }
};

schedule plan_few(const gpu &g, batch &b, const task *tasks, size_t count, bool transposed) {
    return {g, b, tasks, count, transposed, [&](unsigned at, const task &t) { b.few[at] = t; }};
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
        // For one row, a launch of its own would cost more than the blocks' repeated work.
        if (plan.shares[TILES].count ||
            (plan.shares[VECTOR].count && (rows > 1 || g.open.chain.count)))
            quantize(g, b);
        plan.run(g, b);
        for (size_t i = 0; i < count; i++)
            tasks[i].out += rows * tasks[i].row_stride;
    }
}

size_t intermediate_size_of(const moe_expert &expert) {
    return expert.transposed ? expert.down.rows : expert.down.cols;
}

// The two products of experts, gate and up and then down, for one round of selections.
struct expert_round {
    batch first, second;
    moe_view gates, ups; // where the first product goes
    char *tables;        // the selections, then the tasks, then the biases
    size_t capacity;
    bool swiglu = true, biased = false; // SwiGLU has no biases, and two matrices
    bool transposed = false;
    expert_form form = {};

    size_t jobs = 0, first_count = 0, gathered = 0;
    task first_tasks[2 * ROUND_JOBS], second_tasks[ROUND_JOBS];
    expert_biases biases[ROUND_JOBS];

    expert_round(carver &scratch, moe_view in, size_t top_k, size_t intermediate_size) {
        capacity = moe_min(in.rows * top_k, ROUND_SELECTED);
        tables = scratch.take<char>((capacity + 1) * sizeof(uint32_t) +
                                    moe_min(capacity, ROUND_JOBS) *
                                        (3 * sizeof(task) + sizeof(expert_biases)));
        gates = moe_view_of(scratch.take<float>(2 * capacity * intermediate_size), capacity,
                            intermediate_size);
        ups = moe_view_rows(gates, capacity, capacity);
        first = batch_over(in, scratch);
        second = batch_over(ups, scratch);
        first.top_k = second.top_k = unsigned(top_k);
        first.gathers = second.scatters = true;
    }

    // All experts of a call have the shape of this one.
    void take_form(const moe_expert &expert, moe_activation activation) {
        biased = expert.gate_bias.data || expert.up_bias.data || expert.down_bias.data;
        swiglu = activation.kind == MOE_ACT_SILU && expert.gate.rows && !biased;
        second.limit = activation.limit > 0 ? activation.limit : INFINITY;
        transposed = expert.transposed;
        if (swiglu)
            return;
        form = {activation,
                expert.gate.rows || expert.interleaved,
                expert.interleaved,
                nullptr,
                0,
                {expert.gate_bias, expert.up_bias, expert.down_bias, 0}};
        moe_view both = moe_view_of(gates.data, capacity, 2 * gates.width);
        second.in = gates = moe_view_part(both, 0, gates.width);
        ups = moe_view_part(both, expert.gate.rows, transposed ? expert.up.cols : expert.up.rows);
    }

    void add_tasks(moe_view out, const moe_expert &expert, size_t count) {
        if (expert.gate.rows)
            first_tasks[first_count++] = task_of(expert.gate, gates, gathered, count);
        first_tasks[first_count++] = task_of(expert.up, ups, gathered, count);
        second_tasks[jobs] = task_of(expert.down, out, gathered, count);
        gathered += count;
        biases[jobs++] = {expert.gate_bias, expert.up_bias, expert.down_bias, gathered};
    }

    // Takes as many of the selections as there is room for.
    size_t add(gpu &g, moe_view out, const moe_expert &expert, const uint32_t *chosen,
               size_t count) {
        count = moe_min(count, capacity - gathered);
        add_tasks(out, expert, count);
        moe_buffer_append(&g.tables, chosen, count * sizeof *chosen);
        return count;
    }

    bool full() const {
        return gathered == capacity || jobs == ROUND_JOBS;
    }

    schedule plan(gpu &g, batch &b, const task *tasks, size_t count) const {
        b.table = reinterpret_cast<const task *>(tables + g.tables.length);
        b.list = reinterpret_cast<const uint32_t *>(tables);
        return {g,
                b,
                tasks,
                count,
                transposed,
                [&](unsigned, const task &t) { moe_buffer_append(&g.tables, &t, sizeof t); }};
    }

    void run(gpu &g, moe_view out) {
        const uint32_t padding = 0;
        moe_buffer_append(&g.tables, &padding, g.tables.length % alignof(task));
        schedule first_plan = plan(g, first, first_tasks, first_count);
        schedule second_plan = plan(g, second, second_tasks, jobs);
        if (biased) {
            form.table = reinterpret_cast<const expert_biases *>(tables + g.tables.length);
            form.table_size = jobs;
            moe_buffer_append(&g.tables, biases, jobs * sizeof *biases);
        }
        write_tables(g, tables);
        multiply(g, out, first_plan, second_plan);
    }

    // Every selection is a token, whose weights the kernels look up.
    void run(gpu &g, moe_view out, const moe_resident_experts &resident) {
        first.chosen = second.chosen = resident.selected;
        first.shifts = second.shifts = resident.shifts;
        add_tasks(out, *resident.first, out.rows * out.heads);
        schedule first_plan = plan_few(g, first, first_tasks, first_count, transposed);
        multiply(g, out, first_plan, plan_few(g, second, second_tasks, 1, transposed));
    }

    void multiply(gpu &g, moe_view out, const schedule &first_plan, const schedule &second_plan) {
        // With few selections, the vector kernel quantizes them and applies the gate itself.
        bool many = gathered > FEW_SELECTED;
        if (!first.quantized && (first_plan.shares[TILES].count || many))
            quantize(g, first);
        first_plan.run(g, first);
        second.in.rows = gathered;
        second.gate = swiglu ? gates.data : nullptr;
        second.quantized = false;
        if (!swiglu)
            activate_experts(g, second, form);
        else if (second_plan.shares[TILES].count || second_plan.takes_floats() || many)
            quantize(g, second, second_plan.takes_floats());
        second_plan.run(g, second);
        if (form.first.down.data)
            add_down_biases(g, out, second, form);
        jobs = first_count = gathered = 0;
    }
};

} // namespace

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
    carver scratch = {};
    expert_round(scratch, moe_view_of(nullptr, limits.rows, limits.expert_input), limits.top_k,
                 limits.expert_intermediate_size);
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
             size_t count, moe_activation activation) {
    if (!count)
        return;
    gpu &g = enter(backend);
    carver scratch = {g.scratch, 0};
    expert_round round(scratch, in, out.heads, intermediate_size_of(jobs[0].weights));
    round.take_form(jobs[0].weights, activation);
    if (!fits(g, scratch.used, g.scratch_bytes, "bytes of workspace for experts"))
        return;
    // Rounds of one size, since a short last one would leave most of the GPU idle.
    size_t selected = 0;
    for (size_t i = 0; i < count; i++)
        selected += jobs[i].count;
    if (selected > round.capacity)
        round.capacity = moe_ceil_div(selected, moe_ceil_div(selected, round.capacity));
    for (const moe_expert_job *job = jobs; job < jobs + count; job++)
        for (size_t done = 0; done < job->count;) {
            done += round.add(g, out, job->weights, job->selected + done, job->count - done);
            if (round.full())
                round.run(g, out);
        }
    if (round.jobs)
        round.run(g, out);
}

void resident_experts(moe_backend *backend, moe_view out, moe_view in,
                      const moe_resident_experts *resident, moe_activation activation) {
    gpu &g = enter(backend);
    carver scratch = {g.scratch, 0};
    expert_round round(scratch, in, out.heads, intermediate_size_of(*resident->first));
    round.take_form(*resident->first, activation);
    if (fits(g, scratch.used, g.scratch_bytes, "bytes of workspace for experts") &&
        fits(g, in.rows * out.heads, round.capacity, "selections among resident experts"))
        round.run(g, out, *resident);
}

} // namespace moe
