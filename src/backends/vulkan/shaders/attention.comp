#version 450
// Attention of a tile of queries that share a head of the cache. Workgroup (x, y, z) takes tile
// y / cache heads, and either all its blocks of keys or block x. Its 128 threads are 16 teams of 8.
// A team has QUERIES queries, and each of its threads 8 keys of a block and then 8 columns in 64.
#include "common.glsl"

#include "attention.glsl"
#include "kv.glsl"

layout(constant_id = 3) const uint KV_TYPE = MOE_KV_TYPE_F16;
layout(constant_id = 4) const bool ALIGNED = true; // both widths are multiples of 8
layout(constant_id = 5) const uint QUERIES = 1;
layout(constant_id = 6) const uint VALUE_CHUNKS = 1; // of 64 columns

const uint TEAMS = MOE_VK_QUERY_TEAMS;
#define TEAM (THREAD / 8)
#define LANE (THREAD % 8)

// Rows of 16 vectors. Those that threads read at the same moment are shuffled onto different banks.
shared vec4 left[TEAMS * QUERIES * 16]; // a chunk of the queries, then their weights
shared vec4 right[PAGE * 16];           // a chunk of the keys, then of the values

uint left_at(uint query, uint vector) {
    return (TEAM + TEAMS * query) * 16 + (vector ^ TEAM % 8);
}

struct cached_row {
    uint64_t values; // 0 for a key that the tile does not see, whose memory may hold anything
    float scale;
};

cached_row find_row(moe_vk_span span, moe_vk_kv cache, uint head, uint position, bool seen) {
    if (!seen)
        return cached_row(0ul, 0);
    cache.type = KV_TYPE;
    kv_row row = kv_row_of(span, cache, head, position);
    return cached_row(row.values,
                      KV_TYPE == MOE_KV_TYPE_INT8 ? ConstantFloats(row.scale).at[0] : 1);
}

float cached_number(uint64_t values, uint col) {
    if (KV_TYPE == MOE_KV_TYPE_F32)
        return ConstantFloats(values).at[col];
    if (KV_TYPE == MOE_KV_TYPE_F16)
        return unpackHalf2x16(uint(ConstantShorts(values).at[col])).x;
    return signed_bytes(uint(ConstantBytes(values).at[col])).x;
}

// Columns `col` to `col` + 7, which are zero past `width`.
mat2x4 eight_cached(cached_row row, uint col, uint width) {
    precise mat2x4 x = mat2x4(0);
    if (row.values == 0 || col >= width)
        return x;
    if (!ALIGNED) {
        for (uint i = 0; i < 8 && col + i < width; i++)
            x[i / 4][i % 4] = cached_number(row.values, col + i);
    } else if (KV_TYPE == MOE_KV_TYPE_F32) {
        ConstantQuads from = ConstantQuads(row.values + 4 * col);
        x = mat2x4(uintBitsToFloat(from.at[0]), uintBitsToFloat(from.at[1]));
    } else if (KV_TYPE == MOE_KV_TYPE_F16) {
        uvec4 pairs = ConstantQuads(row.values).at[col / 8];
        x = mat2x4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y), unpackHalf2x16(pairs.z),
                   unpackHalf2x16(pairs.w));
    } else {
        uvec2 words = ConstantPairs(row.values).at[col / 8];
        x = mat2x4(signed_bytes(words.x), signed_bytes(words.y));
    }
    x *= row.scale;
    return x;
}

// A team loads rows TEAM, TEAM + 16 and so on.
void load_chunk(cached_row rows[4], uint chunk, uint width) {
    mat2x4 x[4];
    [[unroll]] for (uint i = 0; i < 4; i++)
        x[i] = eight_cached(rows[i], 64 * chunk + 8 * LANE, width);
    barrier();
    [[unroll]] for (uint i = 0; i < 8; i++)
        right[(TEAM + TEAMS * (i / 2)) * 16 + (2 * LANE + i % 2 ^ TEAM % 8)] = x[i / 2][i % 2];
}

vec4 four_of_query(ConstantFloats q, uint col, uint width) {
    uvec4 cols = col + uvec4(0, 1, 2, 3), at = min(cols, width - 1);
    return mix(vec4(0), vec4(q.at[at.x], q.at[at.y], q.at[at.z], q.at[at.w]),
               lessThan(cols, uvec4(width)));
}

uint rows[QUERIES], heads[QUERIES];
mat2x4 scores[QUERIES]; // number j is that of key LANE + 8 j

void score(cached_row keys[4]) {
    uint width = args.op.q.width;
    [[unroll]] for (uint i = 0; i < QUERIES; i++)
        scores[i] = mat2x4(0);
    for (uint chunk = 0; 64 * chunk < width; chunk++) {
        mat2x4 q[QUERIES];
        [[unroll]] for (uint i = 0; i < 2 * QUERIES; i++)
            q[i / 2][i % 2] =
                four_of_query(ConstantFloats(address_of(args.op.q, rows[i / 2], heads[i / 2])),
                              64 * chunk + 32 * (i % 2) + 4 * LANE, width);
        load_chunk(keys, chunk, width);
        [[unroll]] for (uint i = 0; i < 2 * QUERIES; i++)
            left[left_at(i / 2, 8 * (i % 2) + LANE)] = q[i / 2][i % 2];
        barrier();
        uint vectors = min(ceil_div(width - 64 * chunk, 4), 16);
        for (uint vector = 0; vector < vectors; vector++) {
            vec4 x[QUERIES];
            [[unroll]] for (uint i = 0; i < QUERIES; i++)
                x[i] = left[left_at(i, vector)];
            [[unroll]] for (uint j = 0; j < 8; j++) {
                vec4 k = right[(LANE + 8 * j) * 16 + (vector ^ LANE)];
                [[unroll]] for (uint i = 0; i < QUERIES; i++)
                    scores[i][j / 4][j % 4] = add_products(scores[i][j / 4][j % 4], x[i], k);
            }
        }
    }
}

// Turns one query's scores into weights, and returns the block's softmax.
vec2 weigh(uint i, moe_vk_span span, uint block) {
    uint position = position_of(span, rows[i]), first = first_key(position),
         last = last_key(span, position);
    precise mat2x4 x = scores[i] * args.op.scale;
    if (args.op.distance_bias.data != 0) {
        Floats bias = floats_of(args.op.distance_bias, rows[i], heads[i]);
        [[unroll]] for (uint j = 0; j < 8; j++) {
            uint back = position - (PAGE * block + LANE + 8 * j);
            if (back < args.op.distance_bias.width)
                x[j / 4][j % 4] += bias.at[back];
        }
    }
    bvec4 seen[2];
    vec4 tops = vec4(LOWEST);
    [[unroll]] for (uint j = 0; j < 2; j++) {
        uvec4 keys = PAGE * block + LANE + 32 * j + uvec4(0, 8, 16, 24);
        seen[j] = lessThanEqual(keys - first, uvec4(last - first));
        tops = mix(tops, max(tops, x[j]), seen[j]);
    }
    float top = lanes_max(max(max(tops.x, tops.y), max(tops.z, tops.w)), 8);
    [[unroll]] for (uint j = 0; j < 2; j++)
        x[j] = mix(vec4(0), exp(x[j] - top), seen[j]);
    scores[i] = x;
    precise vec4 both = x[0] + x[1];
    precise float total = (both.x + both.y) + (both.z + both.w);
    return vec2(top, lanes_sum(total, 8));
}

// Of the chunk in `right`, columns 4 LANE and 32 + 4 LANE, and the three after each.
mat2x4 block_sums[QUERIES];

void sum_values() {
    [[unroll]] for (uint i = 0; i < QUERIES; i++)
        block_sums[i] = mat2x4(0);
    [[dont_unroll]] for (uint vector = 0; vector < 16; vector++) {
        vec4 weights[QUERIES];
        [[unroll]] for (uint i = 0; i < QUERIES; i++)
            weights[i] = left[left_at(i, vector)];
        [[unroll]] for (uint j = 0; j < 8; j++) {
            uint key = vector % 8 + vector / 8 * 32 + 8 * (j / 2);
            vec4 v = right[key * 16 + 8 * (j % 2) + (LANE ^ vector % 8)];
            [[unroll]] for (uint i = 0; i < QUERIES; i++)
                block_sums[i][j % 2] = exact_fma(vec4(weights[i][j / 2]), v, block_sums[i][j % 2]);
        }
    }
}

void store_columns(Floats to, uint chunk, mat2x4 x) {
    [[unroll]] for (uint j = 0; j < 8; j++) {
        uint col = 64 * chunk + 32 * (j / 4) + 4 * LANE + j % 4;
        if (col < args.op.to.width)
            to.at[col] = x[j / 4][j % 4];
    }
}

void main() {
    uint cache_heads = args.op.keys.heads, group = args.op.q.heads / cache_heads;
    uint cache_head = gl_WorkGroupID.y % cache_heads,
         first_row = args.op.first_row + gl_WorkGroupID.z;
    // The last tiles see the most keys, and so start first.
    uint first = (gl_NumWorkGroups.y - 1 - gl_WorkGroupID.y) / cache_heads * TEAMS * QUERIES;
    uint count = min(args.op.rows * group - first, TEAMS * QUERIES);
    moe_vk_span span = Spans(args.op.row_spans).at[first_row];
    uint oldest = position_of(span, first_row + first / group);
    uint from = first_key(oldest),
         last = last_key(span, position_of(span, first_row + (first + count - 1) / group));
    bool split = args.op.partials != 0;
    uint first_block = from / PAGE + gl_WorkGroupID.x,
         last_block = split ? first_block : last / PAGE;
    if (first_block > last / PAGE)
        return;

    vec2 softmax[QUERIES];
    mat2x4 sums[VALUE_CHUNKS][QUERIES];
    [[unroll]] for (uint i = 0; i < QUERIES; i++) {
        uint query = first + min(TEAM + TEAMS * i, count - 1);
        rows[i] = first_row + query / group;
        heads[i] = cache_head * group + query % group;
        softmax[i] = EMPTY_SOFTMAX;
        [[unroll]] for (uint chunk = 0; chunk < VALUE_CHUNKS; chunk++)
            sums[chunk][i] = mat2x4(0);
    }
    for (uint block = first_block; block <= last_block; block++) {
        cached_row keys[4], values[4];
        [[unroll]] for (uint i = 0; i < 4; i++) {
            uint key = PAGE * block + TEAM + TEAMS * i;
            bool seen = key >= from && key <= last;
            uint position = seen ? key_position(first_row, oldest, key) : 0;
            keys[i] = find_row(span, args.op.keys, cache_head, position, seen);
            values[i] = find_row(span, args.op.values, cache_head, position, seen);
        }
        score(keys);
        vec2 factors[QUERIES];
        [[unroll]] for (uint i = 0; i < QUERIES; i++)
            factors[i] = fold_softmax(softmax[i], weigh(i, span, block));
        [[unroll]] for (uint chunk = 0; chunk < VALUE_CHUNKS; chunk++) {
            load_chunk(values, chunk, args.op.to.width);
            if (chunk == 0) [[unroll]]
                for (uint i = 0; i < 2 * QUERIES; i++)
                    left[left_at(i / 2, 8 * (i % 2) + LANE)] = scores[i / 2][i % 2];
            barrier();
            sum_values();
            [[unroll]] for (uint i = 0; i < 2 * QUERIES; i++)
                sums[chunk][i / 2][i % 2] = fold_values(sums[chunk][i / 2][i % 2],
                                                        block_sums[i / 2][i % 2], factors[i / 2]);
        }
    }

    [[unroll]] for (uint i = 0; i < QUERIES; i++) {
        if (TEAM + TEAMS * i >= count)
            continue;
        Floats to = split ? partial_of(rows[i], heads[i], gl_WorkGroupID.x)
                          : floats_of(args.op.to, rows[i], heads[i]);
        float factor = split ? 1 : final_factor(softmax[i], rows[i], heads[i]);
        [[unroll]] for (uint chunk = 0; chunk < VALUE_CHUNKS; chunk++) {
            mat2x4 x = sums[chunk][i];
            [[unroll]] for (uint j = 0; j < 8; j++)
                x[j / 4][j % 4] = final_value(x[j / 4][j % 4], factor);
            store_columns(to, chunk, x);
        }
        if (split && LANE < 2)
            to.at[args.op.to.width + LANE] = softmax[i][LANE];
    }
}
