#version 450
// Attention of a tile of queries, in float32. The 128 threads are 16 teams of 8. A team has QUERIES
// queries, and each of its threads 8 keys of a block and then 8 columns in 64.
#include "common.glsl"

#include "attention.glsl"

layout(constant_id = 5) const uint KV_TYPE = MOE_KV_TYPE_F16;
layout(constant_id = 6) const bool ALIGNED = true; // both widths are multiples of 8
layout(constant_id = 7) const uint QUERIES = 1;
layout(constant_id = 8) const uint VALUE_CHUNKS = 1; // of 64 columns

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
    uint64_t values; // 0 for a key that the tile does not see
    float scale;
};

cached_row find_row(moe_vk_kv cache, uint key) {
    if (!tile_sees(key))
        return cached_row(0ul, 0);
    kv_row row = key_row(cache, KV_TYPE, key);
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
vec2 weigh(uint i, uint block) {
    bvec4 seen[2];
    vec4 tops = vec4(LOWEST);
    [[unroll]] for (uint j = 0; j < 2; j++) {
        uvec4 keys = PAGE * block + LANE + 32 * j + uvec4(0, 8, 16, 24);
        scores[i][j] = biased_scores(scores[i][j], rows[i], heads[i], keys);
        seen[j] = row_sees(rows[i], keys);
        tops = mix(tops, max(tops, scores[i][j]), seen[j]);
    }
    float top = lanes_max(max(max(tops.x, tops.y), max(tops.z, tops.w)), 8);
    [[unroll]] for (uint j = 0; j < 2; j++)
        scores[i][j] = key_weights(scores[i][j], top, seen[j]);
    return vec2(top, lanes_sum(sum_of_eight(scores[i][0], scores[i][1]), 8));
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

void main() {
    if (!open_tile(TEAMS * QUERIES))
        return;
    vec2 softmax[QUERIES];
    mat2x4 sums[VALUE_CHUNKS][QUERIES];
    [[unroll]] for (uint i = 0; i < QUERIES; i++) {
        rows[i] = row_of(TEAM + TEAMS * i);
        heads[i] = head_of(TEAM + TEAMS * i);
        softmax[i] = EMPTY_SOFTMAX;
        [[unroll]] for (uint chunk = 0; chunk < VALUE_CHUNKS; chunk++)
            sums[chunk][i] = mat2x4(0);
    }
    for (uint block = tile.first_block; block <= tile.last_block; block++) {
        cached_row keys[4], values[4];
        [[unroll]] for (uint i = 0; i < 4; i++) {
            keys[i] = find_row(args.op.keys, PAGE * block + TEAM + TEAMS * i);
            values[i] = find_row(args.op.values, PAGE * block + TEAM + TEAMS * i);
        }
        score(keys);
        vec2 factors[QUERIES];
        [[unroll]] for (uint i = 0; i < QUERIES; i++)
            factors[i] = fold_softmax(softmax[i], weigh(i, block));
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
        if (TEAM + TEAMS * i >= tile.count)
            continue;
        float factor;
        Floats to = open_result(softmax[i], rows[i], heads[i], factor);
        [[unroll]] for (uint j = 0; j < 8 * VALUE_CHUNKS; j++) {
            uint col = j / 4 * 32 + 4 * LANE + j % 4;
            if (col < args.op.to.width)
                to.at[col] = final_value(sums[j / 8][i][j / 4 % 2][j % 4], factor);
        }
    }
}
