#version 450
// The indexer of sparse attention, over float32 keys, for row z. A first dispatch ranks the
// candidates, and a second lists the best.
#define COHERENCE coherent
#include "common.glsl"

#include "kv.glsl"

layout(constant_id = 3) const bool LISTS = false;
layout(constant_id = 4) const uint WIDTH = 128;
layout(constant_id = 5) const bool ALIGNED = false; // keys and queries are whole vectors

ARGUMENTS(moe_vk_search op;);

const uint NO_INDEX = 0xFFFFFFFFu, DIGITS = 256;
shared uint counts[DIGITS], lane_sums[THREADS / LANES], found_digit, still_wanted;

// The compressed rows that compete, numbered without gaps, as in ops/selection.h.
struct candidates {
    uint64_t blocks; // 0 where all do
    uint count;
};

uint row;

uint64_t list_of(moe_vk_lists lists) {
    return lists.indexes + 4ul * row * lists.most;
}

candidates candidates_of(moe_vk_span span) {
    uint count = (position_of(span, row) + 1) / args.op.ratio;
    uint low = 0, high = args.op.within.indexes != 0 ? args.op.within.most : 0;
    ConstantWords list = ConstantWords(list_of(args.op.within));
    while (low < high) {
        uint middle = (low + high) / 2;
        if (list.at[middle] == NO_INDEX)
            high = middle;
        else
            low = middle + 1;
    }
    if (low == 0)
        return candidates(0ul, count);
    return candidates(uint64_t(list), count - (list.at[low - 1] - (low - 1)) * args.op.block);
}

uint candidate_row(candidates rivals, uint number) {
    uint block = args.op.block;
    return rivals.blocks != 0
               ? ConstantWords(rivals.blocks).at[number / block] * block + number % block
               : number;
}

// Of a key or a query; zero past its end.
vec4 four_numbers(uint64_t address, uint first) {
    uvec4 own = first + uvec4(0, 1, 2, 3), at = min(own, WIDTH - 1);
    ConstantFloats from = ConstantFloats(address);
    vec4 x = ALIGNED ? uintBitsToFloat(ConstantQuads(address).at[at.x / 4])
                     : vec4(from.at[at.x], from.at[at.y], from.at[at.z], from.at[at.w]);
    return WIDTH % 32 == 0 ? x : mix(vec4(0), x, lessThan(own, uvec4(WIDTH)));
}

// Eight neighbouring threads score a candidate, four heads at a time.
void rank(moe_vk_span span, candidates rivals, Words ranks) {
    uint heads = args.op.heads;
    uint64_t queries = args.op.queries + 4ul * row * heads * WIDTH;
    for (uint number = gl_GlobalInvocationID.x / 8; number < rivals.count;
         number += gl_NumWorkGroups.x * THREADS / 8) {
        uint64_t key = compressed_row(span, args.op.offset, WIDTH, args.op.ratio,
                                      candidate_row(rivals, number));
        float score = 0;
        for (uint first = 0; first < heads; first += 4) {
            uvec4 at = min(first + uvec4(0, 1, 2, 3), heads - 1) * 4 * WIDTH;
            vec4 dots = vec4(0);
            [[unroll]] for (uint done = 0; done < WIDTH; done += 32) {
                uint col = done + THREAD % 8 * 4;
                vec4 k = four_numbers(key, col);
                [[unroll]] for (uint i = 0; i < 4; i++)
                    dots[i] = add_products(dots[i], four_numbers(queries + at[i], col), k);
            }
            [[unroll]] for (uint i = 0; i < 4; i++) {
                float sum = lanes_sum(dots[i], 8);
                if (first + i >= heads)
                    continue;
                float weight = args.op.weights.data != 0
                                   ? floats_of(args.op.weights, row, 0).at[first + i]
                                   : 1;
                bool negative = sum < 0 && magnitude_bits(sum) <= INFINITY_BITS;
                score =
                    exact_fma(weight, uintBitsToFloat(negative ? 0 : floatBitsToUint(sum)), score);
            }
        }
        if (THREAD % 8 == 0)
            ranks.at[number] = rank_key(score);
    }
}

// The sum of `value` over the threads before this one; `total` receives that over all.
uint sum_before(uint value, out uint total) {
    uint before = 0;
    [[unroll]] for (uint distance = 1; distance < LANES; distance *= 2) {
        uint other = subgroupShuffleXor(value, distance);
        before += (THREAD & distance) != 0 ? other : 0;
        value += other;
    }
    barrier();
    if (THREAD % LANES == 0)
        lane_sums[THREAD / LANES] = value;
    barrier();
    total = 0;
    for (uint i = 0; i < THREADS / LANES; i++) {
        before += i < THREAD / LANES ? lane_sums[i] : 0;
        total += lane_sums[i];
    }
    return before;
}

// Finds the lowest rank that is kept, a byte at a time, and leaves in `wanted` how many of that
// very rank are. There is a thread for each value of a byte.
uint lowest_kept(Words ranks, uint count, inout uint wanted) {
    uint found = 0, known = 0, digit = DIGITS - 1 - THREAD, total;
    [[dont_unroll]] for (int shift = 24; shift >= 0; shift -= 8) {
        counts[digit] = 0;
        barrier();
        for (uint first = THREAD; first < count; first += 4 * THREADS) {
            uvec4 own = first + uvec4(0, 1, 2, 3) * THREADS, at = min(own, count - 1);
            uvec4 four = uvec4(ranks.at[at.x], ranks.at[at.y], ranks.at[at.z], ranks.at[at.w]);
            [[unroll]] for (uint i = 0; i < 4; i++)
                if (own[i] < count && (four[i] & known) == found)
                    atomicAdd(counts[four[i] >> shift & DIGITS - 1], 1);
        }
        barrier();
        uint higher = sum_before(counts[digit], total);
        if (higher < wanted && wanted <= higher + counts[digit]) {
            found_digit = digit;
            still_wanted = wanted - higher;
        }
        barrier();
        wanted = still_wanted;
        found |= found_digit << shift;
        known |= DIGITS - 1 << shift;
    }
    return found;
}

void list_best(moe_vk_lists lists, Words ranks, candidates rivals) {
    Words list = Words(list_of(lists));
    if (rivals.count <= lists.most) {
        for (uint i = THREAD; i < lists.most; i += THREADS)
            list.at[i] = i < rivals.count ? candidate_row(rivals, i) : NO_INDEX;
        return;
    }
    uint ties = lists.most, lowest = lowest_kept(ranks, rivals.count, ties), higher = 0, tied = 0;
    for (uint first = 0; first < rivals.count; first += THREADS) {
        uint i = first + THREAD, own = i < rivals.count ? ranks.at[i] : 0, total;
        uint before = sum_before(uint(own > lowest) | uint(own == lowest) << 16, total);
        uint tied_before = tied + (before >> 16);
        if (own > lowest || (own == lowest && tied_before < ties))
            list.at[higher + (before & 0xFFFF) + min(tied_before, ties)] = candidate_row(rivals, i);
        higher += total & 0xFFFF;
        tied += total >> 16;
    }
}

// A block ranks as its best row does, and the newest above all.
void rank_blocks(Words to, Words ranks, uint count) {
    uint size = args.op.block;
    for (uint block = THREAD; block * size < count; block += THREADS) {
        uint best = (block + 1) * size >= count ? 0xFFFFFFFFu : 0;
        for (uint i = block * size; i < min((block + 1) * size, count); i++)
            best = max(best, ranks.at[i]);
        to.at[block] = best;
    }
    groupMemoryBarrier();
    barrier();
}

void main() {
    row = args.op.first_row + gl_WorkGroupID.z;
    moe_vk_span span = Spans(args.op.row_spans).at[row];
    candidates rivals = candidates_of(span);
    uint64_t ranks = args.op.ranks + 8ul * gl_WorkGroupID.z * args.op.most_candidates;
    bool lists_blocks = args.op.best_blocks.indexes != 0;
    if (!LISTS) {
        if (lists_blocks || rivals.count > args.op.best.most)
            rank(span, rivals, Words(ranks));
        return;
    }
    list_best(args.op.best, Words(ranks), rivals);
    if (!lists_blocks)
        return;
    Words block_ranks = Words(ranks + 4 * args.op.most_candidates);
    rank_blocks(block_ranks, Words(ranks), rivals.count);
    list_best(args.op.best_blocks, block_ranks,
              candidates(0ul, ceil_div(rivals.count, args.op.block)));
}
