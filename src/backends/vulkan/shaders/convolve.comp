#version 450
// The short causal depthwise convolution. A thread takes one channel of row y.
#include "common.glsl"

#include "activation.glsl"

layout(constant_id = 3) const uint KERNEL_SIZE = 4;

ARGUMENTS(moe_vk_convolution op;);

moe_vk_span span;
uint channel, history;

// Entries count from the oldest that the span's state holds.
float entry_of(uint entry) {
    if (entry >= history)
        return floats_of(args.op.x, span.first_row + entry - history, 0).at[channel];
    if (span.position == 0)
        return 0;
    return Floats(span.recurrent + args.op.state_offset).at[entry * args.op.x.width + channel];
}

void main() {
    uint row = gl_WorkGroupID.y, width = args.op.x.width, dilation = args.op.dilation;
    channel = gl_GlobalInvocationID.x;
    if (channel >= width)
        return;
    span = Spans(args.op.row_spans).at[row];
    history = (KERNEL_SIZE - 1) * dilation;
    bool newest_first = args.op.newest_first != 0;
    float sum = 0;
    [[unroll]] for (uint tap = 0; tap < KERNEL_SIZE; tap++) {
        uint index = newest_first ? KERNEL_SIZE - 1 - tap : tap;
        float weight =
            ConstantFloats(args.op.weights)
                .at[newest_first ? index * width + channel : channel * KERNEL_SIZE + index];
        if (args.op.row_weights.data != 0)
            weight +=
                floats_of(args.op.row_weights, row, channel / (width / args.op.row_weights.heads))
                    .at[index];
        sum = fma(weight, entry_of(row - span.first_row + tap * dilation), sum);
    }
    if (args.op.bias != 0)
        sum += ConstantFloats(args.op.bias).at[channel];
    floats_of(args.op.to, row, 0).at[channel] = args.op.silu != 0 ? sum * sigmoid(sum) : sum;

    for (uint entry = 0; row == span.first_row && entry < history; entry++)
        Floats(span.next_recurrent + args.op.state_offset).at[entry * width + channel] =
            entry_of(span.rows + entry);
}
