// What the two shaders of attention share: which keys a row sees, and the order of its sums.
//
// Keys come in blocks of 64 at absolute positions. Each block has a softmax and a sum of values of
// its own, and these are folded in ascending order, by one workgroup or by a second shader.

ARGUMENTS(moe_vk_attending op;);

// As in ops/selected_groups.h, keys are numbered as if they were a whole sequence.
bool drops_keys(uint position) {
    return args.op.groups != 0 && (position + 1) / args.op.ratio > args.op.most;
}

uint first_key(uint position) {
    uint window = args.op.keys.window;
    return window != 0 && position >= window ? position + 1 - window : 0;
}

uint last_key(moe_vk_span span, uint position) {
    if (args.op.whole_span != 0)
        return span.position + span.rows - 1;
    return drops_keys(position) ? args.op.most * args.op.ratio + (position + 1) % args.op.ratio - 1
                                : position;
}

uint key_position(uint row, uint position, uint key) {
    if (!drops_keys(position))
        return key;
    uint ratio = args.op.ratio, most = args.op.most, place = key / ratio;
    uint group = place < most ? ConstantWords(args.op.groups + 4ul * row * most).at[place]
                              : (position + 1) / ratio;
    return group * ratio + key % ratio;
}

// A block's sum of values, then its softmax. `block` counts from the row's first.
Floats partial_of(uint row, uint head, uint block) {
    uint index = ((row - args.op.first_row) * args.op.q.heads + head) * args.op.blocks + block;
    return Floats(args.op.partials + 4ul * index * (args.op.to.width + 2));
}

// A softmax is its highest score, and the sum of exp(score - highest).
const vec2 EMPTY_SOFTMAX = vec2(LOWEST, 0);

// Returns the factors of the earlier sum of values, and of the block's.
vec2 fold_softmax(inout vec2 softmax, vec2 block) {
    precise float lower = exp(-abs(softmax.x - block.x));
    vec2 factors = block.x > softmax.x ? vec2(lower, 1) : vec2(1, lower);
    precise float total = fma(block.y, factors.y, softmax.y * factors.x);
    softmax = vec2(max(softmax.x, block.x), total);
    return factors;
}

vec4 fold_values(vec4 sum, vec4 block, vec2 factors) {
    precise vec4 folded = fma(block, factors.yyyy, sum * factors.x);
    return folded;
}

// What the sum of values is multiplied by in the end.
float final_factor(vec2 softmax, uint row, uint head) {
    precise float factor = 1;
    if (args.op.sinks.data != 0)
        factor = fold_softmax(softmax, vec2(floats_of(args.op.sinks, row, 0).at[head], 1)).x;
    factor /= softmax.y;
    return factor;
}

// A block that a row does not see at all may or may not be folded in, which can change the sign of
// a zero.
float final_value(float sum, float factor) {
    precise float value = sum * factor;
    return magnitude_bits(value) == 0 ? 0 : value;
}
