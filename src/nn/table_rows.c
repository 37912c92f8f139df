#include "nn/table_rows.h"

#include "tables/lookup.h"

moe_view moe_table_rows(moe_step *step, size_t width) {
    moe_view rows = moe_step_scratch(step, width);
    for (size_t done = 0, count; step->lookups && done < rows.rows; done += count) {
        count = rows.rows - done;
        const float *values =
            moe_lookups_take(step->lookups, step->layer, done, &count, step->error);
        if (!values)
            break;
        MOE_OP(step, write, moe_view_at(rows, done, 0), values, count * width * sizeof(float));
    }
    return rows;
}
