#include "backends/cpu/rows.h"

#include "base/numbers.h"

enum { FLOATS_PER_TASK = 16384 };

const moe_span *moe_cpu_span_of(const moe_cpu *cpu, size_t row) {
    const moe_span *span = cpu->spans;
    while (row >= span->first_row + span->rows)
        span++;
    return span;
}

typedef struct {
    moe_view shape;
    size_t rows_per_task;
    moe_head_task *task;
    const void *context;
} sweep;

static void sweep_rows(void *context, size_t index, size_t thread) {
    (void)thread;
    const sweep *work = context;
    size_t end = moe_min((index + 1) * work->rows_per_task, work->shape.rows);
    for (size_t row = index * work->rows_per_task; row < end; row++)
        for (size_t head = 0; head < work->shape.heads; head++)
            work->task(work->context, row, head);
}

void moe_cpu_each_head(const moe_cpu *cpu, moe_view shape, moe_head_task *task,
                       const void *context) {
    size_t row_floats = shape.heads * shape.width;
    if (!row_floats)
        return;
    sweep work = {shape, moe_ceil_div(FLOATS_PER_TASK, row_floats), task, context};
    moe_pool_run(cpu->pool, moe_ceil_div(shape.rows, work.rows_per_task), sweep_rows, &work);
}
