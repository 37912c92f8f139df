#version 450
// Mixes each group of positions into one row. A thread takes one column of row y of the input, and
// of the result if that has it.
#include "common.glsl"

ARGUMENTS(moe_vk_pooling op;);

moe_vk_span span;
uint kept;

uint state_index(bool gate, uint entry, uint column) {
    return ((gate ? kept : 0) + entry) * args.op.x.width + column;
}

// Entries count from the oldest that the span's state holds.
float entry_of(bool gate, uint entry, uint column) {
    if ((gate && args.op.gates.data == 0) || (entry < kept && span.position == 0))
        return 0;
    if (entry < kept)
        return Floats(span.recurrent + args.op.state_offset).at[state_index(gate, entry, column)];
    uint row = span.first_row + entry - kept;
    return gate ? floats_of(args.op.gates, row, 0).at[column]
                : floats_of(args.op.x, row, 0).at[column];
}

// A running softmax over the members of the group that ends with `row`.
float pooled(uint row, uint own) {
    uint members = args.op.members, ratio = args.op.ratio, first = row - span.first_row;
    float top = LOWEST, sum = 0, total = 0;
    for (uint member = members - min(members, position_of(span, row) + 1); member < members;
         member++) {
        uint column = member < ratio ? own : own + args.op.to.width;
        float gate = entry_of(true, first + member, column);
        if (args.op.gate_bias != 0)
            gate += ConstantFloats(args.op.gate_bias).at[member % ratio * args.op.x.width + column];
        float lower = exp(-abs(gate - top)), earlier = gate > top ? lower : 1,
              weight = gate > top ? 1 : lower;
        sum = fma(weight, entry_of(false, first + member, column), sum * earlier);
        total = fma(total, earlier, weight);
        top = max(top, gate);
    }
    return sum / total;
}

void main() {
    uint row = gl_WorkGroupID.y, column = gl_GlobalInvocationID.x;
    if (column >= args.op.x.width)
        return;
    span = Spans(args.op.row_spans).at[row];
    kept = args.op.members - 1;
    if (column < args.op.to.width)
        floats_of(args.op.to, row, 0).at[column] =
            (position_of(span, row) + 1) % args.op.ratio == 0 ? pooled(row, column) : 0;

    Floats next = Floats(span.next_recurrent + args.op.state_offset);
    for (uint entry = 0; row == span.first_row && entry < kept; entry++) {
        next.at[state_index(false, entry, column)] = entry_of(false, span.rows + entry, column);
        if (args.op.gates.data != 0)
            next.at[state_index(true, entry, column)] = entry_of(true, span.rows + entry, column);
    }
}
