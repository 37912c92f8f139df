// KV caches and attention: the arguments of the ops that store, select and attend.
#pragma once

#include "base/error.h"
#include "ops/operands.h"

// How a back end stores a cached row, which is one position of one head.
typedef enum {
    MOE_KV_TYPE_F16, // rounded to nearest, and saturated; NaN stays NaN
    MOE_KV_TYPE_F32,
    // Codes with one float32 scale, so that kernels can make integer products. With m = max |x|,
    // a code is x * (127 / m), rounded to nearest even, and the scale is m / 127. Codes are zero
    // in a row that is not finite, whose scale is NaN, and where m < 2^-100, whose scale is 0.
    MOE_KV_TYPE_INT8,
    // Likewise, with 8191 for 127. The products of 64 such codes and of 13-bit factors fit an
    // int32.
    MOE_KV_TYPE_INT16,
} moe_kv_type;

enum { MOE_KV_TYPES = MOE_KV_TYPE_INT16 + 1 };

MOE_ANYWHERE size_t moe_kv_value_bytes(moe_kv_type type) {
    return type == MOE_KV_TYPE_F32 ? 4 : type == MOE_KV_TYPE_INT8 ? 1 : 2;
}

MOE_ANYWHERE bool moe_kv_is_scaled(moe_kv_type type) {
    return type == MOE_KV_TYPE_INT8 || type == MOE_KV_TYPE_INT16;
}

// One head's part of a page: [MOE_PAGE_POSITIONS, width], and then as many scales, if any.
MOE_ANYWHERE size_t moe_kv_head_bytes(moe_kv_type type, size_t width) {
    return MOE_PAGE_POSITIONS *
           (width * moe_kv_value_bytes(type) + (moe_kv_is_scaled(type) ? sizeof(float) : 0));
}

typedef struct {
    char *values;
    float *scale; // NULL where the type has none
} moe_kv_row;

// `head` is that head's part of the position's page.
MOE_ANYWHERE moe_kv_row moe_kv_head_row(char *head, moe_kv_type type, size_t width,
                                        size_t position) {
    size_t bytes = width * moe_kv_value_bytes(type), index = position % MOE_PAGE_POSITIONS;
    moe_kv_row row = {head + index * bytes,
                      moe_kv_is_scaled(type) ? (float *)(head + MOE_PAGE_POSITIONS * bytes) + index
                                             : NULL};
    return row;
}

// A row's share of moe_kv.fresh. With scales it is padded, so that every span's rows are aligned.
MOE_ANYWHERE size_t moe_kv_fresh_bytes(moe_kv_type type, size_t width) {
    size_t bytes = width * moe_kv_value_bytes(type);
    return moe_kv_is_scaled(type) ? (bytes + sizeof(float) + 15) / 16 * 16 : bytes;
}

// One layer's keys or values, in the back end's moe_kv_type.
//
// Without a window, every page holds the heads' parts one after another, from `offset` bytes (a
// multiple of 256). Positions not yet written hold any bits at all.
//
// With a sliding window, the recurrent block holds a ring at `offset`; ops/sliding_window.h has its
// layout. The ring's rows must be finite. A step may have more rows than the ring, so `kv_store`
// also leaves them in `fresh`, where `attention` finds them.
typedef struct {
    size_t offset, heads, width;
    size_t window; // a row sees the latest so many positions, its own included; 0 for all
    void *fresh;   // rows * heads * moe_kv_fresh_bytes, aligned to 256 bytes
} moe_kv;

// Of a cache without a window.
MOE_ANYWHERE moe_kv_row moe_kv_page_row(const moe_span *span, const moe_kv *cache, moe_kv_type type,
                                        size_t head, size_t position) {
    char *heads = (char *)span->pages[position / MOE_PAGE_POSITIONS] + cache->offset;
    return moe_kv_head_row(heads + head * moe_kv_head_bytes(type, cache->width), type, cache->width,
                           position);
}

// What an int8 row is multiplied by to give its codes, and its scale.
typedef struct {
    float factor, scale;
} moe_kv_int8_scaling;

// `largest` is the greatest of the bits of |x|, taken as integers, so that a NaN wins. With a
// factor of 0 the codes are 0, whatever x is.
MOE_ANYWHERE moe_kv_int8_scaling moe_kv_int8_scaling_of(uint32_t largest) {
    float m = moe_float_of_bits(largest);
    moe_kv_int8_scaling scaling = {0, 0};
    if (largest >= 0x7F800000U) {
        scaling.scale = moe_float_of_bits(0x7FC00000U);
    } else if (m >= 0x1p-100F) {
        scaling.factor = 127 / m;
        scaling.scale = m / 127;
    }
    return scaling;
}

// Sparse attention: the groups of `ratio` consecutive positions that each row has selected, in
// ascending order. It sees those and its unfinished group. A row with no more than `most` whole
// groups up to its position sees them all, with the very bits of dense attention, and its list is
// not read.
typedef struct {
    const uint32_t *groups; // [rows, most], or NULL for dense attention
    uint32_t most, ratio;
} moe_selected_groups;

// Causal softmax attention, each row's own position included. Query head h uses cache head
// h / (query heads / keys.heads), as in GQA. A value is the first out.width numbers of its cached
// row, so `values` may be `keys` itself, as in MLA.
typedef struct {
    moe_kv keys, values; // with the same window, if any
    float scale;
    moe_selected_groups selected; // not together with a window or a distance bias
    // Optional, [rows, 1, heads]: one more score, unscaled, whose value is zero.
    moe_view sinks;
    // Optional, [rows, heads, extent]: number d is added to the scaled score of the key that lies d
    // positions back. Keys further back have no bias.
    moe_view distance_bias;
    // Bidirectional attention: every row sees what the last of its span sees. Not together with a
    // selection, a window or a distance bias.
    bool whole_span;
} moe_attention;

static inline bool moe_attention_is_sound(const moe_attention *attention, moe_error *error) {
    bool local = attention->keys.window || attention->distance_bias.data;
    if (attention->whole_span && (local || attention->selected.groups))
        return moe_fail(error, MOE_ERROR_UNSUPPORTED,
                        "moestream runs bidirectional attention only over all keys");
    return !(local && attention->selected.groups) ||
           moe_fail(error, MOE_ERROR_UNSUPPORTED,
                    "moestream does not run sparse attention with a window or a distance bias");
}

typedef enum {
    MOE_PAIRS_HALVES,   // RoPE's pair i is (i, i + width / 2)
    MOE_PAIRS_ADJACENT, // pair i is (2i, 2i + 1)
} moe_pairs;

// How a row is rounded and stored, whatever the precision; ops/kv_quant.h has the arithmetic. The
// width must be a multiple of 32, except in the first.
typedef enum {
    MOE_KV_F32,
    MOE_KV_FP8,      // E4M3, with a power of two for each 32 numbers
    MOE_KV_FP4,      // E2M1, likewise
    MOE_KV_FP4_FINE, // E2M1, with an E4M3 scale for each 16
} moe_kv_quant;

// One quantized row for every `ratio` positions, in the page of the last of them, from `offset`
// bytes (a multiple of 256) on. Position t sees the first (t + 1) / ratio rows.
typedef struct {
    size_t offset, width, ratio;
    moe_kv_quant kv_quant;
} moe_compressed_kv;

// Makes one row of each group of `ratio` positions, mixing them channel by channel by the softmax
// of their gates. At `state_offset` bytes, the recurrent block holds the last inputs and then the
// last gates, if any, each as float [moe_pooled_rows - 1, in.width].
typedef struct {
    moe_view in, gates;     // [rows, 1, width]; without gates the mix is even
    const float *gate_bias; // [ratio, width], by place in the group; or NULL
    size_t ratio;
    // The result is half as wide as `in`. It mixes the second halves of the group's rows with the
    // first halves of the group before, if there is one.
    bool overlaps;
    size_t state_offset;
} moe_pooling;

MOE_ANYWHERE size_t moe_pooled_rows(const moe_pooling *pooling) {
    return pooling->overlaps ? 2 * pooling->ratio : pooling->ratio;
}

// For each row of a step, room for `most` indexes: ascending, and then MOE_NO_INDEX to the end.
typedef struct {
    uint32_t *indexes; // NULL for no list at all
    size_t most;
} moe_index_lists;

#define MOE_NO_INDEX UINT32_MAX

// The indexer of sparse attention. Each visible row of `keys` scores the sum over heads of
// weight * max(0, query . key).
typedef struct {
    moe_compressed_kv keys;
    const void *queries; // [rows, heads], quantized as the keys are
    size_t rows, heads;
    moe_view weights; // [rows, 1, heads]; without data, all 1
    // Blocks of `block` rows rank by their best score, and the newest is always kept. A call may
    // list the best in `best_blocks`, or look only `within` such a list.
    size_t block;
    moe_index_lists best_blocks, within;
} moe_index_search;

// Attention over quantized rows that all heads share, as both keys and values: the latest `window`
// positions, the row's own included, and the compressed rows that its list names.
typedef struct {
    const void *fresh; // this step's rows, quantized
    moe_kv_quant kv_quant;
    size_t window;
    size_t state_offset; // bytes into the recurrent block: the last window - 1 quantized rows
    moe_compressed_kv compressed;
    moe_index_lists listed;
    bool sees_all;      // of the compressed rows up to its position, and so has no list
    const float *sinks; // [heads]: one more score, whose value is zero
    float scale;
    bool whole_span; // every row sees all that the block holds, and all rows of its span
} moe_compressed_attention;
