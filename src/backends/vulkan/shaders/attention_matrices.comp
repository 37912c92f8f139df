#version 450
// attention.comp for half floats, on cooperative matrices; queries and weights are rounded to half
// floats too. Of its 4 subgroups, PARTS share each 16 queries: first by keys, then by columns.
#include "common.glsl"

#include "attention.glsl"
#include "matrices.glsl"

layout(constant_id = 5) const uint PARTS = 4;
layout(constant_id = 6) const uint KEY_TILES = 8; // of 16 columns
layout(constant_id = 7) const uint VALUE_TILES = 8;

// A chunk is 8 tiles of a block's keys or values. The strides keep rows on different banks.
const uint QUERIES = 64 / PARTS, KEY_CHUNKS = (KEY_TILES + 7) / 8,
           VALUE_CHUNKS = (VALUE_TILES + 7) / 8;
const uint CHUNK_STRIDE = 17, SCORE_STRIDE = 17, WEIGHT_STRIDE = 9;
shared uvec4 chunk[PAGE * CHUNK_STRIDE], scores[QUERIES * SCORE_STRIDE],
    weights[QUERIES * WEIGHT_STRIDE];
shared float factors[2 * QUERIES];

#define OWN_QUERIES (gl_SubgroupID / PARTS * 16)
#define PART (gl_SubgroupID % PARTS)
const uint OWN_TILES = 8 / PARTS; // of a chunk

// For the softmax, neighbouring threads share a query, and each has some runs of 8 keys.
const uint SHARERS = 2 * PARTS, RUNS = 8 / SHARERS;

// The next chunk, on its way. Eight threads fetch each of rows THREAD / 8, that + 16, and so on.
uvec4 fetched[4][2];

// A key that the tile does not see has a weight of 0, and is stood in for by one that it sees.
void find_rows(moe_vk_kv cache, uint block, out uint64_t rows[4]) {
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint key = clamp(PAGE * block + THREAD / 8 + 16 * i, tile.first_key, tile.last_key);
        rows[i] = may_be(MOE_VK_WINDOWED | MOE_VK_SELECTED)
                      ? key_row(cache, MOE_KV_TYPE_F16, key).values
                      : key_row(cache, MOE_KV_TYPE_F16, PAGE * block).values +
                            key % PAGE * 2 * cache.width;
    }
}

void fetch(uint64_t rows[4], uint index, uint tiles) {
    [[unroll]] for (uint i = 0; i < 8; i++) {
        uint first = 16 * index + 8 * (i % 2), vector = first + THREAD % 8;
        bool present = first + 8 <= 2 * tiles || vector < 2 * tiles;
        fetched[i / 2][i % 2] = present ? ConstantQuads(rows[i / 2]).at[vector] : uvec4(0);
    }
}

void stage_fetched() {
    barrier();
    [[unroll]] for (uint i = 0; i < 8; i++)
        chunk[(THREAD / 8 + 16 * (i / 2)) * CHUNK_STRIDE + 8 * (i % 2) + THREAD % 8] =
            fetched[i / 2][i % 2];
}

uvec4 eight_halves(vec4 low, vec4 high) {
    return uvec4(packHalf2x16(low.xy), packHalf2x16(low.zw), packHalf2x16(high.xy),
                 packHalf2x16(high.zw));
}

// They pass through `scores`, which has a chunk's shape.
void stage_queries(uint index) {
    uint col = 128 * index + THREAD % 16 * 8;
    barrier();
    [[unroll]] for (uint i = 0; i < QUERIES / 8; i++) {
        uint query = THREAD / 16 + 8 * i;
        ConstantFloats q = ConstantFloats(address_of(args.op.q, row_of(query), head_of(query)) +
                                          4 * min(col, 16 * KEY_TILES - 8));
        scores[query * SCORE_STRIDE + THREAD % 16] = eight_halves(
            vec4(q.at[0], q.at[1], q.at[2], q.at[3]), vec4(q.at[4], q.at[5], q.at[6], q.at[7]));
    }
    barrier();
}

// Turns the scores of this thread's query into weights, and returns the block's softmax.
vec2 weigh(uint row, uint head, uint block) {
    uint query = THREAD / SHARERS, first_run = THREAD % SHARERS * RUNS;
    vec4 x[2 * RUNS], tops = vec4(LOWEST);
    bvec4 seen[2 * RUNS];
    [[unroll]] for (uint i = 0; i < 2 * RUNS; i++) {
        uint vector = 2 * first_run + i;
        uvec4 keys = PAGE * block + 4 * vector + uvec4(0, 1, 2, 3);
        x[i] =
            biased_scores(uintBitsToFloat(scores[query * SCORE_STRIDE + vector]), row, head, keys);
        seen[i] = row_sees(row, keys);
        tops = mix(tops, max(tops, x[i]), seen[i]);
    }
    float top = lanes_max(max(max(tops.x, tops.y), max(tops.z, tops.w)), SHARERS);
    float totals[RUNS];
    [[unroll]] for (uint i = 0; i < RUNS; i++) {
        vec4 low = key_weights(x[2 * i], top, seen[2 * i]),
             high = key_weights(x[2 * i + 1], top, seen[2 * i + 1]);
        weights[query * WEIGHT_STRIDE + first_run + i] = eight_halves(low, high);
        totals[i] = sum_of_eight(low, high);
    }
    // The runs are added pair by pair, however many threads they lie in.
    [[unroll]] for (uint apart = 1; apart < RUNS; apart *= 2)
        [[unroll]] for (uint i = 0; i < RUNS; i += 2 * apart) {
            precise float pair = totals[i] + totals[i + apart];
            totals[i] = pair;
        }
    return vec2(top, lanes_sum(totals[0], SHARERS));
}

float sums[VALUE_CHUNKS * OWN_TILES][HELD];

void fold_chunk(uint index) {
    left_halves p[4];
    [[unroll]] for (uint i = 0; i < 4; i++)
        load_matrix(p[i], weights, OWN_QUERIES * WEIGHT_STRIDE + 2 * i, WEIGHT_STRIDE, BY_ROW);
    float_sums earlier, own;
    load_for_rows(earlier, factors, OWN_QUERIES);
    load_for_rows(own, factors, QUERIES + OWN_QUERIES);
    [[unroll]] for (uint t = 0; t < OWN_TILES; t++) {
        if (8 * index + PARTS * t >= VALUE_TILES)
            continue;
        float_sums block = float_sums(0);
        [[unroll]] for (uint i = 0; i < 4; i++) {
            right_halves v;
            load_matrix(v, chunk, 16 * i * CHUNK_STRIDE + 2 * (PARTS * t + PART), CHUNK_STRIDE,
                        BY_ROW);
            block = multiply_add(p[i], v, block);
        }
        [[unroll]] for (int i = 0; i < HELD; i++)
            sums[index * OWN_TILES + t][i] = fold_values(vec4(sums[index * OWN_TILES + t][i]),
                                                         vec4(block[i]), vec2(earlier[i], own[i]))
                                                 .x;
    }
}

// `weights` now tells where each query's result goes, and what it is multiplied by.
void store_tile(vec2 softmax, uint row, uint head) {
    uint query = THREAD / SHARERS;
    barrier();
    if (THREAD % SHARERS == 0 && query < tile.count) {
        float factor;
        uint64_t address = uint64_t(open_result(softmax, row, head, factor));
        weights[query].xyz = uvec3(unpackUint2x32(address), floatBitsToUint(factor));
    }
    barrier();
    uvec2 places[HELD];
    held_places(places);
    [[unroll]] for (uint i = 0; i < HELD; i++) {
        if (OWN_QUERIES + places[i].x >= tile.count)
            continue;
        uvec4 how = weights[OWN_QUERIES + places[i].x];
        Floats to = Floats(packUint2x32(how.xy) + 4 * (16 * PART + places[i].y));
        [[unroll]] for (uint t = 0; t < VALUE_CHUNKS * OWN_TILES; t++)
            if (PARTS * t + PART < VALUE_TILES)
                to.at[16 * PARTS * t] = final_value(sums[t][i], uintBitsToFloat(how.z));
    }
}

void main() {
    if (!open_tile(QUERIES))
        return;
    uint64_t keys[4], values[4];
    find_rows(args.op.keys, tile.first_block, keys);
    fetch(keys, 0, KEY_TILES);
    count_to_16();
    left_halves q[KEY_TILES];
    [[unroll]] for (uint t = 0; t < KEY_TILES; t++) {
        if (t % 8 == 0)
            stage_queries(t / 8);
        load_matrix(q[t], scores, OWN_QUERIES * SCORE_STRIDE + t % 8 * 2, SCORE_STRIDE, BY_ROW);
    }
    uint row = row_of(THREAD / SHARERS), head = head_of(THREAD / SHARERS);
    vec2 softmax = EMPTY_SOFTMAX;
    [[unroll]] for (uint i = 0; i < VALUE_CHUNKS * OWN_TILES * HELD; i++)
        sums[i / HELD][i % HELD] = 0;

    bool is_last = false;
    for (uint block = tile.first_block; !is_last; block++) {
        is_last = is_split() || block == tile.last_block;
        find_rows(args.op.values, block, values);
        float_sums dots[4 / PARTS];
        [[unroll]] for (uint i = 0; i < 4 / PARTS; i++)
            dots[i] = float_sums(0);
        [[unroll]] for (uint t = 0; t < KEY_TILES; t++) {
            if (t % 8 == 0) {
                stage_fetched();
                if (t + 8 < KEY_TILES)
                    fetch(keys, t / 8 + 1, KEY_TILES);
                else
                    fetch(values, 0, VALUE_TILES);
                barrier();
            }
            [[unroll]] for (uint i = 0; i < 4 / PARTS; i++) {
                right_halves k;
                load_matrix(k, chunk, 16 * (PARTS * i + PART) * CHUNK_STRIDE + t % 8 * 2,
                            CHUNK_STRIDE, BY_COLUMN);
                dots[i] = multiply_add(q[t], k, dots[i]);
            }
        }
        [[unroll]] for (uint i = 0; i < 4 / PARTS; i++)
            store_matrix(dots[i], scores, OWN_QUERIES * SCORE_STRIDE + 4 * (PARTS * i + PART),
                         SCORE_STRIDE, BY_ROW);
        if (!is_last)
            find_rows(args.op.keys, block + 1, keys);

        [[unroll]] for (uint index = 0; index < VALUE_CHUNKS; index++) {
            stage_fetched();
            if (index + 1 < VALUE_CHUNKS)
                fetch(values, index + 1, VALUE_TILES);
            else if (!is_last)
                fetch(keys, 0, KEY_TILES);
            if (index == 0) {
                vec2 both = fold_softmax(softmax, weigh(row, head, block));
                if (THREAD % SHARERS < 2)
                    factors[THREAD % 2 * QUERIES + THREAD / SHARERS] =
                        THREAD % 2 == 0 ? both.x : both.y;
            }
            barrier();
            fold_chunk(index);
        }
    }
    store_tile(softmax, row, head);
}
