// What the shaders of attention share: which keys a row sees, and the order of its sums.
//
// Keys come in blocks of 64 at absolute positions. Each block has a softmax and a sum of values of
// its own, and these are folded in ascending order, by one workgroup or by a second shader.
#include "kv.glsl"

layout(constant_id = 3) const uint CASES = 0;
layout(constant_id = 4) const uint GROUP = 0; // query heads for each of the cache, or 0 for any

ARGUMENTS(moe_vk_attending op;);

bool may_be(uint which) {
    return (CASES & which) != 0;
}

bool is_split() {
    return may_be(MOE_VK_SPLIT) && (!may_be(MOE_VK_WHOLE) || args.op.partials != 0);
}

// As in ops/selected_groups.h, keys are numbered as if they were a whole sequence.
bool drops_keys(uint position) {
    return may_be(MOE_VK_SELECTED) && args.op.groups != 0 &&
           (position + 1) / args.op.ratio > args.op.most;
}

uint first_key(uint position) {
    uint window = args.op.keys.window;
    return may_be(MOE_VK_WINDOWED) && window != 0 && position >= window ? position + 1 - window : 0;
}

uint last_key(moe_vk_span span, uint position) {
    if (args.op.whole_span != 0)
        return span.position + span.rows - 1;
    return drops_keys(position) ? args.op.most * args.op.ratio + (position + 1) % args.op.ratio - 1
                                : position;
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

// A tile of queries that share a head of the cache, and their keys. Workgroup (x, y, z) takes tile
// y / cache heads of the rows from z on, and either all its blocks of keys or block x.
struct query_tile {
    moe_vk_span span;
    uint cache_head, group, first_row;
    uint first, count; // of the rows' queries for that head
    uint oldest;       // position
    uint first_key, last_key, first_block, last_block;
} tile;

// Past the tile's end, its last query is repeated.
uint row_of(uint query) {
    return tile.first_row + (tile.first + min(query, tile.count - 1)) / tile.group;
}

uint head_of(uint query) {
    return tile.cache_head * tile.group + (tile.first + min(query, tile.count - 1)) % tile.group;
}

// False if the workgroup has nothing to do.
bool open_tile(uint queries) {
    uint cache_heads = args.op.keys.heads;
    tile.cache_head = gl_WorkGroupID.y % cache_heads;
    tile.group = GROUP != 0 ? GROUP : args.op.q.heads / cache_heads;
    tile.first_row = args.op.first_row + gl_WorkGroupID.z;
    // The last tiles see the most keys, and so start first.
    tile.first = (gl_NumWorkGroups.y - 1 - gl_WorkGroupID.y) / cache_heads * queries;
    tile.count = min(args.op.rows * tile.group - tile.first, queries);
    tile.span = Spans(args.op.row_spans).at[tile.first_row];
    tile.oldest = position_of(tile.span, row_of(0));
    tile.first_key = first_key(tile.oldest);
    tile.last_key = last_key(tile.span, position_of(tile.span, row_of(queries)));
    tile.first_block = tile.first_key / PAGE + gl_WorkGroupID.x;
    tile.last_block = is_split() ? tile.first_block : tile.last_key / PAGE;
    return tile.first_block <= tile.last_key / PAGE;
}

// The memory of any other key may hold anything.
bool tile_sees(uint key) {
    return key >= tile.first_key && key <= tile.last_key;
}

// A row that drops keys has its tiles to itself.
uint key_position(uint key) {
    if (!drops_keys(tile.oldest))
        return key;
    uint ratio = args.op.ratio, most = args.op.most, place = key / ratio;
    uint group = place < most
                     ? ConstantWords(args.op.groups + 4ul * tile.first_row * most).at[place]
                     : (tile.oldest + 1) / ratio;
    return group * ratio + key % ratio;
}

kv_row key_row(moe_vk_kv cache, uint type, uint key) {
    cache.type = type;
    cache.window *= uint(may_be(MOE_VK_WINDOWED));
    return kv_row_of(tile.span, cache, tile.cache_head, key_position(key));
}

bvec4 row_sees(uint row, uvec4 keys) {
    uint position = position_of(tile.span, row), first = first_key(position);
    return lessThanEqual(keys - first, uvec4(last_key(tile.span, position) - first));
}

vec4 biased_scores(vec4 dots, uint row, uint head, uvec4 keys) {
    precise vec4 scores = dots * args.op.scale;
    if (may_be(MOE_VK_BIASED) && args.op.distance_bias.data != 0) {
        uvec4 back = position_of(tile.span, row) - keys;
        [[unroll]] for (uint i = 0; i < 4; i++)
            if (back[i] < args.op.distance_bias.width)
                scores[i] += floats_of(args.op.distance_bias, row, head).at[back[i]];
    }
    return scores;
}

vec4 key_weights(vec4 scores, float top, bvec4 seen) {
    precise vec4 powers = exp(scores - top);
    return mix(vec4(0), powers, seen);
}

float sum_of_eight(vec4 low, vec4 high) {
    precise vec4 both = low + high;
    precise float sum = (both.x + both.y) + (both.z + both.w);
    return sum;
}

// Where a query's sum of values goes, and its factor. A lone block's softmax is stored here.
Floats open_result(vec2 softmax, uint row, uint head, out float factor) {
    factor = is_split() ? 1 : final_factor(softmax, row, head);
    if (!is_split())
        return floats_of(args.op.to, row, head);
    Floats partial = partial_of(row, head, gl_WorkGroupID.x);
    partial.at[args.op.to.width] = softmax.x;
    partial.at[args.op.to.width + 1] = softmax.y;
    return partial;
}
