#version 450
// Folds the blocks of keys that were left apart. Workgroup (x, y, z) takes some columns of head y
// of row z. A block's factors depend only on the highest score before it, so the 256 threads find
// those of 64 blocks at once, and only the sums go in order.
#include "common.glsl"

#include "attention.glsl"

const uint COLUMNS = MOE_VK_MERGED_COLUMNS, ROUND = 64, LOADERS = 256 / COLUMNS;
shared float values[ROUND * COLUMNS], tops[ROUND];
shared vec4 folds[ROUND]; // the two factors, and the block's total

float next_values[ROUND / LOADERS];
vec2 next_softmax; // four neighbouring threads have a block's

// Past the last block, that is repeated.
void fetch(ConstantFloats partials, uint first, uint blocks, uint col) {
    uint width = args.op.to.width, at = min(first + THREAD / 4, blocks - 1) * (width + 2) + width;
    next_softmax = vec2(partials.at[at], partials.at[at + 1]);
    [[unroll]] for (uint i = 0; i < ROUND / LOADERS; i++)
        next_values[i] =
            partials.at[min(first + THREAD / COLUMNS + LOADERS * i, blocks - 1) * (width + 2) +
                        min(col, width - 1)];
}

// `top` is the highest score before the round, and then after it.
void find_factors(vec2 own, uint present, inout float top) {
    vec2 before = vec2(top, 0);
    [[unroll]] for (uint i = 0; i < ROUND; i += 4) {
        float other = tops[i + THREAD % 4];
        before.x = i + THREAD % 4 < THREAD / 4 ? max(before.x, other) : before.x;
        top = max(top, other);
    }
    before.x = lanes_max(before.x, 4);
    top = lanes_max(top, 4);
    vec2 factors = fold_softmax(before, own);
    if (THREAD % 4 == 0)
        folds[THREAD / 4] = vec4(THREAD / 4 < present ? factors : vec2(1, 0), own.y, 0);
}

void main() {
    uint row = args.op.first_row + gl_WorkGroupID.z, head = gl_WorkGroupID.y;
    uint col = gl_WorkGroupID.x * COLUMNS + THREAD % COLUMNS;
    moe_vk_span span = Spans(args.op.row_spans).at[row];
    uint position = position_of(span, row);
    uint blocks = last_key(span, position) / PAGE - first_key(position) / PAGE + 1;
    ConstantFloats partials = ConstantFloats(partial_of(row, head, 0));
    float top = LOWEST;
    vec4 sums = vec4(0); // the column's, and the softmax's total
    fetch(partials, 0, blocks, col);
    for (uint first = 0; first < blocks; first += ROUND) {
        vec2 own = next_softmax;
        barrier();
        [[unroll]] for (uint i = 0; i < ROUND / LOADERS; i++)
            values[256 * i + THREAD] = next_values[i];
        if (THREAD % 4 == 0)
            tops[THREAD / 4] = own.x;
        fetch(partials, first + ROUND, blocks, col);
        barrier();
        uint present = min(blocks - first, ROUND);
        find_factors(own, present, top);
        barrier();
        [[dont_unroll]] for (uint done = 0; done < present && THREAD < COLUMNS; done += 8)
            [[unroll]] for (uint i = 0; i < 8; i++) {
                vec4 fold = folds[done + i];
                sums = fold_values(sums, vec4(values[(done + i) * COLUMNS + THREAD], fold.zww),
                                   fold.xy);
            }
    }
    if (THREAD < COLUMNS && col < args.op.to.width)
        floats_of(args.op.to, row, head).at[col] =
            final_value(sums.x, final_factor(vec2(top, sums.y), row, head));
}
