// Shader arguments. C and GLSL both compile this file, so the two agree on every layout. Each
// struct is a multiple of 8 bytes, and each uint64_t is a device address, or 0 for none.
#ifndef MOE_VK_ARGUMENTS_H
#define MOE_VK_ARGUMENTS_H

#ifdef VULKAN
#define MOE_VK_STRUCT(name) struct name
#define MOE_VK_CONSTANT(name, value) const uint name = (value)
#else
#include <stdint.h>
// NOLINTBEGIN(bugprone-macro-parentheses): they declare the name
#define MOE_VK_STRUCT(name)   \
    typedef struct name name; \
    struct name
#define MOE_VK_CONSTANT(name, value) enum { name = (value) }
// NOLINTEND(bugprone-macro-parentheses)
#endif

MOE_VK_STRUCT(moe_vk_view) {
    uint64_t data;
    uint32_t row_stride, head_stride, heads, width;
};

// A step's table has one for each span, and another table a copy for each row.
MOE_VK_STRUCT(moe_vk_span) {
    uint64_t pages, recurrent, next_recurrent;
    uint32_t first_row, rows, position, block_distance;
};

MOE_VK_STRUCT(moe_vk_kv) {
    uint64_t offset, fresh;
    uint32_t heads, width, window, type;
};

// Ops that stay within a row: rows.comp runs a chain of them.

MOE_VK_CONSTANT(MOE_VK_COPY, 0);
MOE_VK_CONSTANT(MOE_VK_SCALE, 1);
MOE_VK_CONSTANT(MOE_VK_CLAMP, 2);
MOE_VK_CONSTANT(MOE_VK_ADD, 3);
MOE_VK_CONSTANT(MOE_VK_ACTIVATE, 4);
MOE_VK_CONSTANT(MOE_VK_GATE, 5);
MOE_VK_CONSTANT(MOE_VK_NOTE_NONFINITE, 6);
MOE_VK_CONSTANT(MOE_VK_SCALE_BY_POSITION, 7); // the last that does not care where heads begin
MOE_VK_CONSTANT(MOE_VK_INJECT_STREAMS, 8);
MOE_VK_CONSTANT(MOE_VK_COMBINE, 9);
MOE_VK_CONSTANT(MOE_VK_GATHER_STREAMS, 10);
MOE_VK_CONSTANT(MOE_VK_NORM, 11);
MOE_VK_CONSTANT(MOE_VK_ROPE_ANGLES, 12);
MOE_VK_CONSTANT(MOE_VK_ROPE, 13);
MOE_VK_CONSTANT(MOE_VK_KV_STORE, 14);
MOE_VK_CONSTANT(MOE_VK_COMPRESSED_KV_STORE, 15);

MOE_VK_CONSTANT(MOE_VK_MOST_CHAINED, 6);

// An op's form is what its shader is compiled for: fields of four bits, which hold its kind, the
// sources of x, y and z, and whether it stores its result. Its variant lies above those.
MOE_VK_CONSTANT(MOE_VK_STORES_FIELD, 4);
MOE_VK_CONSTANT(MOE_VK_VARIANT_FIELD, 5);

// Sources.
MOE_VK_CONSTANT(MOE_VK_ABSENT, 0);
MOE_VK_CONSTANT(MOE_VK_BY_NUMBER, 1);    // a thread loads the numbers of its own columns
MOE_VK_CONSTANT(MOE_VK_BY_HEAD, 2);      // it loads one number for its whole head
MOE_VK_CONSTANT(MOE_VK_BY_OP, 3);        // the op loads it in a way of its own
MOE_VK_CONSTANT(MOE_VK_FIRST_RESULT, 4); // plus i: it is the result of the chain's op i

MOE_VK_STRUCT(moe_vk_row_op) {
    moe_vk_view to, x, y, z;
    float a, b;
    uint32_t option, unused;
    moe_vk_kv cache;
};

// Followed by its ops.
MOE_VK_STRUCT(moe_vk_chain) {
    uint64_t row_spans;
    uint32_t heads, width;
};

// Products with weights.

// How a matrix may be loaded.
MOE_VK_CONSTANT(MOE_VK_ALIGNED, 0);   // every row and stored block begins at a multiple of 16 bytes
MOE_VK_CONSTANT(MOE_VK_UNALIGNED, 1); // at any byte
MOE_VK_CONSTANT(MOE_VK_RAGGED, 2);    // floats, one by one: rows or groups end within a vector

// Where each codebook begins, in words.
MOE_VK_CONSTANT(MOE_VK_IQ1_S_GRID, 0);
MOE_VK_CONSTANT(MOE_VK_IQ2_XXS_GRID, MOE_VK_IQ1_S_GRID + 2048);
MOE_VK_CONSTANT(MOE_VK_IQ2_XS_GRID, MOE_VK_IQ2_XXS_GRID + 256);
MOE_VK_CONSTANT(MOE_VK_IQ2_S_GRID, MOE_VK_IQ2_XS_GRID + 512);
MOE_VK_CONSTANT(MOE_VK_IQ3_XXS_GRID, MOE_VK_IQ2_S_GRID + 1024);
MOE_VK_CONSTANT(MOE_VK_IQ3_S_GRID, MOE_VK_IQ3_XXS_GRID + 256);
MOE_VK_CONSTANT(MOE_VK_GRID_WORDS, MOE_VK_IQ3_S_GRID + 512);

MOE_VK_CONSTANT(MOE_VK_MOST_TASKS, 128);     // of a dispatch
MOE_VK_CONSTANT(MOE_VK_TILE, 64);            // rows of weights, and tokens
MOE_VK_CONSTANT(MOE_VK_MATRIX_ROWS, 128);    // of weights, in a tile on cooperative matrices
MOE_VK_CONSTANT(MOE_VK_QUANTIZED_BYTES, 48); // of 32 activations

// Rows [start, start + rows) of a moe_matrix.
MOE_VK_STRUCT(moe_vk_matrix) {
    uint64_t codes, scales, offsets, factor, divisor;
    uint32_t start, rows, cols, row_bytes, stored_rows, first_row, tile_rows, tile_phase;
};

// One matrix times tokens [first, first + count) of one head of the input.
MOE_VK_STRUCT(moe_vk_task) {
    moe_vk_matrix weights;
    uint64_t bias, to;
    uint32_t bias_type, to_stride, first, count, head, unused;
};

// Followed by its tasks.
MOE_VK_STRUCT(moe_vk_product) {
    moe_vk_view x;
    uint64_t quantized, codebooks;
    // For experts, token t is places[t], or without that list, place t. With `gather_k`, it reads
    // row place / gather_k. With `scatter_k`, it writes that row and head place % scatter_k.
    uint64_t places;
    uint32_t gather_k, scatter_k, place_stride;
    // A gated input: column c is the activation of number c * gate_step, as a gate for the number
    // `value_distance` further on, unless that is 0.
    uint32_t gate_step, value_distance;
    float limit, alpha;  // of the activation
    uint32_t group_rows; // of weights, for each workgroup
    uint32_t segment_bits, unused;
    // Resident experts: the tasks are the first expert's, which lies `first_offset` bytes into a
    // block whose segments' addresses are listed.
    uint64_t selected, shifts, segments, first_offset;
};

// Attention.

MOE_VK_CONSTANT(MOE_VK_QUERY_TEAMS, 16); // a tile of queries is a multiple of this

MOE_VK_CONSTANT(MOE_VK_MERGED_COLUMNS, 32); // of a workgroup

// The cases that a shader of attention is compiled for.
MOE_VK_CONSTANT(MOE_VK_WINDOWED, 1);
MOE_VK_CONSTANT(MOE_VK_SELECTED, 2);
MOE_VK_CONSTANT(MOE_VK_BIASED, 4);
MOE_VK_CONSTANT(MOE_VK_SPLIT, 8); // with `partials`
MOE_VK_CONSTANT(MOE_VK_WHOLE, 16);

MOE_VK_STRUCT(moe_vk_attending) {
    moe_vk_view to, q, sinks, distance_bias;
    moe_vk_kv keys, values;
    uint64_t row_spans, groups;
    // With these, a workgroup takes one block of keys, and a second shader adds the blocks up.
    uint64_t partials; // [rows, heads, blocks, to.width + 2]
    uint32_t blocks;
    uint32_t first_row, rows; // of one span, that share tiles; or 1, with a row to each z
    uint32_t most, ratio, whole_span;
    float scale;
    uint32_t unused;
};

MOE_VK_STRUCT(moe_vk_window) {
    moe_vk_kv cache;
    uint64_t spans;
};

// Routing and selection.

MOE_VK_CONSTANT(MOE_VK_MOST_EXPERTS, 2048);
MOE_VK_CONSTANT(MOE_VK_MOST_TOP_K, 64);
MOE_VK_CONSTANT(MOE_VK_MOST_GROUPS, 64);

MOE_VK_STRUCT(moe_vk_routing) {
    moe_vk_view logits;
    uint64_t selected, bias, expert_scales, given;
    uint32_t groups, groups_kept, group_best, normalizes;
    float scale;
    uint32_t unused;
};

MOE_VK_STRUCT(moe_vk_lists) {
    uint64_t indexes;
    uint32_t most, unused;
};

MOE_VK_STRUCT(moe_vk_search) {
    moe_vk_view weights;
    moe_vk_lists best, best_blocks, within;
    uint64_t row_spans, queries, offset;
    uint64_t ranks; // [rows, 2, most_candidates]: of candidates, then of blocks
    uint32_t first_row, heads, ratio, block, most_candidates, unused;
};

// Recurrences.

MOE_VK_STRUCT(moe_vk_convolution) {
    moe_vk_view to, x, row_weights;
    uint64_t row_spans, weights, bias, state_offset;
    uint32_t dilation, silu, newest_first, unused;
};

MOE_VK_STRUCT(moe_vk_pooling) {
    moe_vk_view to, x, gates;
    uint64_t row_spans, gate_bias, state_offset;
    uint32_t ratio, members;
};

MOE_VK_CONSTANT(MOE_VK_DECAY_BY_HEAD, 0);
MOE_VK_CONSTANT(MOE_VK_DECAY_BY_CHANNEL, 1);
MOE_VK_CONSTANT(MOE_VK_SCAN, 2);
MOE_VK_CONSTANT(MOE_VK_STATE_COLUMNS, 16); // of a workgroup

MOE_VK_STRUCT(moe_vk_recurrence) {
    moe_vk_view to, q, k, v, a, b;
    uint64_t spans, decay_rate, decay_bias, skip, state_offset;
    uint32_t tiled_heads;
    float decay_floor;
};

// Residual streams.

MOE_VK_CONSTANT(MOE_VK_STREAM_SHARES, 0);
MOE_VK_CONSTANT(MOE_VK_MIX_STREAMS, 1);
MOE_VK_CONSTANT(MOE_VK_GATE_STREAMS, 2);
MOE_VK_CONSTANT(MOE_VK_ATTEND_STREAMS, 3);

MOE_VK_STRUCT(moe_vk_streams) {
    moe_vk_view to, streams, update, other;
    uint64_t first_weights, second_weights;
    uint32_t option;
    float epsilon, norm_epsilon, scale;
};

#endif
