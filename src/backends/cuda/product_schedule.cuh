// How the host deals a product's tasks out to kernels.
#pragma once

#include "backends/cuda/product.cuh"

namespace moe {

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

batch batch_over(moe_view in, carver &scratch);
// Fills in its codes and scales. A gate's product may also replace the floats.
void quantize(gpu &g, batch &b, bool floats_too = false);

task task_of(const moe_matrix &matrix, moe_view out, size_t first_token, size_t tokens);
unsigned row_bytes_of(const weights &w);

enum kernel_kind { VECTOR, TILES, FEW_FLOATS, MANY_FLOATS, EXACT, TRANSPOSED, KINDS };

kernel_kind kind_of(const gpu &g, const batch &b, const task &t);
product_kernel kernel_of(const gpu &g, unsigned kind, product_work work);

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
            work.in_runs = b.grouped;
            work.cols = unsigned(b.in.width);
            work.row_bytes = max(work.row_bytes, row_bytes_of(tasks[i].w));
            work.tokens = max(work.tokens, b.grouped  ? expert_runs::LONGEST
                                           : b.chosen ? 1
                                                      : tasks[i].tokens);
            work.outputs += b.chosen ? outputs * tokens : outputs;
            work.products += outputs * tokens;
        }
        for (unsigned kind = 0, emitted = 0; kind < KINDS; kind++) {
            share &s = shares[kind];
            if (!s.work.outputs)
                continue;
            s.kernel = kernel_of(g, kind, s.work);
            if (b.chosen && !b.grouped)
                s.kernel.tile.tokens = 1;
            s.first = emitted;
            for (size_t i = 0; i < count; i++) {
                if (kind_at(i) != kind)
                    continue;
                task t = tasks[i];
                t.first_tile = s.tiles;
                t.tiles = ceil_div(t.outputs, s.kernel.tile.outputs) *
                          (b.grouped ? 1 : ceil_div(t.tokens, s.kernel.tile.tokens));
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

    void run(gpu &g, const batch &all) const;
};

// For up to batch::FEW tasks, which then travel with the launch.
schedule plan_few(const gpu &g, batch &b, const task *tasks, size_t count, bool transposed);

} // namespace moe
