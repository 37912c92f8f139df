#version 450
// Folds the blocks that attention.comp left apart. Workgroup (x, y, z) takes some columns of head y
// of row z.
#include "common.glsl"

#include "attention.glsl"

const uint AHEAD = 16; // blocks whose loads are under way together

void main() {
    uint row = args.op.first_row + gl_WorkGroupID.z, head = gl_WorkGroupID.y;
    uint col = gl_GlobalInvocationID.x, width = args.op.to.width;
    if (col >= width)
        return;
    moe_vk_span span = Spans(args.op.row_spans).at[row];
    uint position = position_of(span, row);
    uint blocks = last_key(span, position) / PAGE - first_key(position) / PAGE + 1;
    ConstantFloats partials = ConstantFloats(partial_of(row, head, 0));
    vec2 softmax = EMPTY_SOFTMAX;
    vec4 sum = vec4(0);
    for (uint first = 0; first < blocks; first += AHEAD) {
        vec3 next[AHEAD];
        [[unroll]] for (uint i = 0; i < AHEAD; i++) {
            uint at = min(first + i, blocks - 1) * (width + 2);
            next[i] =
                vec3(partials.at[at + width], partials.at[at + width + 1], partials.at[at + col]);
        }
        [[unroll]] for (uint i = 0; i < AHEAD; i++)
            if (first + i < blocks)
                sum = fold_values(sum, next[i].zzzz, fold_softmax(softmax, next[i].xy));
    }
    floats_of(args.op.to, row, head).at[col] = final_value(sum.x, final_factor(softmax, row, head));
}
