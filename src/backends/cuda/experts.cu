// The ops that run routed experts: from the host's list of jobs, or from a table on the device.
#include "backends/cuda/expert_activation.cuh"
#include "backends/cuda/ops.cuh"
#include "backends/cuda/product_schedule.cuh"

namespace moe {
namespace {

// More selections go in several rounds, which bounds the workspace.
constexpr size_t ROUND_SELECTED = 9216, ROUND_JOBS = batch::MOST / 2;
constexpr size_t FEW_SELECTED = 16, MOST_UNGROUPED = 48;

// A thread finds the place of one selection. The order of the runs changes no result.
__global__ void __launch_bounds__(MOE_MAX_RESIDENT_SELECTED)
    group_kernel(expert_runs *out, const __grid_constant__ batch b, unsigned count) {
    __shared__ unsigned experts[MOE_MAX_RESIDENT_SELECTED], runs;
    await_earlier();
    unsigned own = threadIdx.x, expert = own < count ? b.chosen[own].expert : UINT_MAX;
    experts[own] = expert;
    if (!own)
        runs = 0;
    __syncthreads();
    if (own < count) {
        int64_t shift = b.shifts[expert];
        unsigned lower = 0, same = 0, same_before = 0;
#pragma unroll 8
        for (unsigned other = 0; other < count; other++) {
            lower += experts[other] < expert;
            same += experts[other] == expert;
            same_before += experts[other] == expert && other < own;
        }
        out->list[lower + same_before] = own;
        if (same_before % out->LONGEST == 0)
            out->runs[atomicAdd(&runs, 1)] = {lower + same_before,
                                              min(same - same_before, expert_runs::LONGEST), shift};
    }
    __syncthreads();
    if (own >= runs)
        out->runs[own] = {};
}

size_t intermediate_size_of(const moe_expert &expert) {
    return expert.transposed ? expert.down.rows : expert.down.cols;
}

// The two products of experts, gate and up and then down, for one round of selections.
struct expert_round {
    batch first, second;
    moe_view gates, ups; // where the first product goes
    char *tables;        // the selections, then the tasks, then the biases
    expert_runs *runs;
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
        runs = scratch.take<expert_runs>(1);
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

    // Only the vector kernel takes runs, and only where their tokens fit beside the weights.
    bool takes_runs(const gpu &g) const {
        auto takes = [&](const task &t) {
            return t.w.quantized &&
                   vector_holds(g, {t.w.cols, row_bytes_of(t.w), expert_runs::LONGEST, 1, 1, true});
        };
        return g.base.precision == MOE_PRECISION_FAST && !transposed && takes(*second_tasks) &&
               takes(*first_tasks) && takes(first_tasks[first_count - 1]);
    }

    // Every selection is a token, whose weights the kernels look up.
    void run(gpu &g, moe_view out, const moe_resident_experts &resident) {
        first.chosen = second.chosen = resident.selected;
        first.shifts = second.shifts = resident.shifts;
        add_tasks(out, *resident.first, out.rows * out.heads);
        const weights &down = second_tasks->w;
        if (gathered > MOST_UNGROUPED && takes_runs(g)) {
            quantize(g, first);
            launch(g, group_kernel, {1, MOE_MAX_RESIDENT_SELECTED}, runs, first,
                   unsigned(gathered));
            first.grouped = second.grouped = runs;
            first.list = second.list = runs->list;
        } else if (gathered <= FEW_SELECTED && down.quantized) {
            const uint8_t *planes[] = {down.codes, down.scales, down.offsets};
            for (unsigned plane = MOE_CODES; plane <= MOE_OFFSETS; plane++) {
                first.ahead[plane] = planes[plane];
                first.ahead_bytes[plane] = down.stride(plane) * second_tasks->outputs;
            }
        }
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

void load_experts(gpu &g) {
    load_kernels(g, group_kernel);
}

size_t experts_scratch(const moe_limits &limits) {
    carver scratch = {};
    expert_round(scratch, moe_view_of(nullptr, limits.rows, limits.expert_input), limits.top_k,
                 limits.expert_intermediate_size);
    return scratch.used;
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
