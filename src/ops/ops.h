// The op table: all that a layer can ask of a back end.
//
// The numeric contract. Within one back end and precision, the bits of an output row depend only
// on that row's inputs and on its own sequence's state. They never depend on how many rows the
// call has, which rows or experts share it, the thread count, the instruction set or an address.
//
// Addresses are in the back end's memory unless marked "host". The structs and arrays passed are
// the host's, and need not outlive the call. Ops may run later, in order, and return nothing: the
// first failure sticks, and surfaces at `join`.
#pragma once

#include "base/fault.h"
#include "quant/matrix.h"

typedef enum {
    MOE_PRECISION_FAST, // quantized weights meet int8 activations; caches hold half floats
    MOE_PRECISION_F32,  // weights are dequantized; activations and caches are float32
} moe_precision;

static inline bool moe_meets_int8(const moe_matrix *weights) {
    return moe_has_integer_codes(weights->encoding);
}

// float32 activations, [rows, heads, width], with strides counted in floats.
typedef struct {
    float *data;
    size_t rows, heads, width;
    size_t row_stride, head_stride;
} moe_view;

// Growing state is kept in pages of this many positions, which are also attention's key blocks.
enum { MOE_PAGE_POSITIONS = 64 };

// Consecutive rows of a step that belong to one sequence, at consecutive positions.
typedef struct {
    size_t first_row, rows;
    size_t position;    // of the first row
    void *const *pages; // page p holds positions from p * MOE_PAGE_POSITIONS on
    // Recurrent state is read from one block and written whole to the other, so a failed step
    // changes nothing. At position 0 the state is zero, and `recurrent` is not read.
    const void *recurrent;
    void *next_recurrent;
} moe_span;

// One layer's keys or values: in every page, at `offset` bytes (a multiple of 256), an array
// [heads, MOE_PAGE_POSITIONS, width] of the precision's cache type. Positions not yet written
// hold any bits at all.
typedef struct {
    size_t offset, heads, width;
} moe_kv;

static inline size_t moe_kv_value_bytes(moe_precision precision) {
    return precision == MOE_PRECISION_F32 ? 4 : 2;
}

// The groups of `ratio` consecutive positions that each row has picked, in ascending order. A row
// with no more than `most` whole groups up to its position sees them all, and its list is not read.
typedef struct {
    const uint32_t *groups; // [rows, most]
    uint32_t most, ratio;
} moe_selected_groups;

// How a row is rounded and stored, whatever the precision; ops/kv_quant.h has the arithmetic. The
// width must be a multiple of 32, except in the first.
typedef enum {
    MOE_KV_F32,
    MOE_KV_FP8,      // E4M3, with a power of two for each 32 numbers
    MOE_KV_FP4,      // E2M1, likewise
    MOE_KV_FP4_FINE, // E2M1, with an E4M3 scale for each 16
} moe_kv_quant;

// One packed row for every `ratio` positions, in the page of the last of them, from `offset` bytes
// (a multiple of 256) on. Position t sees the first (t + 1) / ratio rows.
typedef struct {
    size_t offset, width, ratio;
    moe_kv_quant kv_quant;
} moe_compressed_kv;

// For each row of a step, room for `most` indexes: ascending, and then MOE_NO_INDEX to the end.
typedef struct {
    uint32_t *indexes; // NULL for no list at all
    size_t most;
} moe_index_lists;

#define MOE_NO_INDEX UINT32_MAX

// Each visible row of `keys` scores the sum over heads of weight * max(0, query . key).
typedef struct {
    moe_compressed_kv keys;
    const void *queries; // [rows, heads], packed as the keys are
    size_t rows, heads;
    moe_view weights; // [rows, 1, heads]; without data, all 1
    // Blocks of `block` rows rank by their best score, and the newest is always kept. A call may
    // list the best in `best_blocks`, or look only `within` such a list.
    size_t block;
    moe_index_lists best_blocks, within;
} moe_index_search;

// What a row attends to: the latest `window` positions, its own included, and the rows of a series
// that its list names. All have the queries' width, and serve as both keys and values.
typedef struct {
    const void *fresh; // this step's rows, packed
    moe_kv_quant kv_quant;
    size_t window;
    size_t state_offset; // bytes into the recurrent block: the last window - 1 packed rows
    moe_compressed_kv compressed;
    moe_index_lists listed;
    const float *sinks; // [heads]: one more score, whose value is zero
    float scale;
    bool whole_span; // every row sees all that the block holds, and all rows of its span
} moe_window;

enum { MOE_MAX_STREAMS = 8 };

// Turns n (n + 2) logits into the shares in which n streams mix. Each logit is divided by the rms
// of all the streams, multiplied by its part's scale, and added to its base. The first n become
// sigmoid + epsilon, and the next n twice the sigmoid. The rest are a square: each row becomes
// softmax + epsilon; columns, then rows, are divided by their sums + epsilon in turn, ending with
// the columns' turn number `rounds`.
typedef struct {
    const float *scales, *bases; // [3], [n (n + 2)]
    size_t rounds;
    float epsilon, norm_epsilon;
} moe_sinkhorn;

// How well a stream agrees with its key: d = the sum of rms(stream) * rms(key) * both weights,
// over sqrt(width). The gate is sigmoid(sign(d) sqrt(max(|d|, 1e-6))).
typedef struct {
    moe_view streams, keys;                    // [rows, streams, width]
    const float *stream_weights, *key_weights; // [streams, width]
    float epsilon;
} moe_agreement;

// out [rows, 1, weights.rows] = in times the transpose of the weights.
typedef struct {
    moe_view out;
    const moe_matrix *weights;
} moe_product;

// Head h has its own matrix: consecutive rows of `weights`, from first_row + h * head_rows on.
typedef struct {
    const moe_matrix *weights;
    size_t first_row, head_rows;
    // false: out.width rows, out[i] = sum over j of w[i][j] * in[j], as in `matmul`.
    // true: in.width rows, out[j] = sum over i of w[i][j] * in[i], in float32 in both precisions.
    bool transposed;
} moe_head_weights;

typedef enum {
    MOE_PAIRS_HALVES,   // pair i is (i, i + width / 2)
    MOE_PAIRS_ADJACENT, // pair i is (2i, 2i + 1)
} moe_pairs;

typedef enum { MOE_GATE_SILU, MOE_GATE_SIGMOID } moe_gate;

// One step of Gated DeltaNet, for each value head with its key head:
//   q and k are divided by sqrt(sum of squares + 1e-6), and q further by sqrt(key width);
//   S *= exp(decay_rate * softplus(a + decay_bias));
//   S += k (sigmoid(b) * (v - S'k))';  out = S'q.
typedef struct {
    moe_view q, k;                        // [rows, key heads, key width]
    moe_view v;                           // [rows, value heads, value width]
    moe_view a, b;                        // [rows, 1, value heads]
    const float *decay_rate, *decay_bias; // [value heads]; the rate is -exp(A_log)
    // Value head h uses key head h / (value heads / key heads), or if tiled, h % key heads.
    bool tiled_heads;
    size_t state_offset; // bytes into the recurrent block: float [value heads, key w., value w.]
} moe_delta;

typedef enum { MOE_SCORE_SOFTMAX, MOE_SCORE_SIGMOID, MOE_SCORE_SQRT_SOFTPLUS } moe_scoring;

// An expert's score comes from the logits, and its rank from score + bias. Only the best
// `groups_kept` of `groups` contiguous groups compete, each ranked by the sum of its `group_best`
// (1 or 2) highest ranks. Ties go to the lower index. A pick's weight is its score, over the sum
// of the picked scores (+ 1e-20) if `normalize`, times `scale`.
typedef struct {
    moe_scoring scoring;
    size_t top_k;
    size_t groups, groups_kept, group_best; // 1, 1, 1 without groups
    bool normalize;
    float scale;
    const float *bias; // [experts], or NULL
} moe_routing;

typedef struct {
    uint32_t expert;
    float weight;
} moe_selected_expert;

typedef struct {
    moe_matrix gate, up, down;
} moe_expert;

// One expert with the picks that chose it, each given as row * picks + its place in the row.
typedef struct {
    moe_expert weights;
    const uint32_t *selected; // host
    size_t count;
} moe_expert_job;

// A layer whose experts are all in the back end's memory, and have one encoding.
typedef struct {
    moe_selected_expert *selected; // [rows, picks]: MOE_MAX_RESIDENT_SELECTED at most
    const moe_expert *first;
    const int64_t *shifts; // every plane of expert e lies shifts[e] bytes on from the first's
} moe_resident_experts;

enum { MOE_MAX_RESIDENT_SELECTED = 512 };

// The most that ops will be asked for, from which a back end sizes its workspace.
typedef struct {
    size_t rows, spans;
    size_t positions;   // of one sequence
    size_t input_width; // heads * width of the input of any `matmul` or `matmul_heads`
    size_t matrix_cols; // the most columns of their matrices; 0 stands for `input_width`
    size_t experts, top_k, expert_input, expert_intermediate_size;
    size_t heads, key_width, value_width; // of `attention`: query heads, and one head's widths
    size_t quantized_heads,
        quantized_width; // of the queries of `select_rows` and `window_attention`
    // Host memory that a device may take for itself to go faster, with a quarter as much of its
    // own.
    size_t spare_bytes;
} moe_limits;

// At any alignment.
typedef struct {
    void *to;
    const void *from;
    size_t bytes;
} moe_transfer;

// A point in a back end's work. Tickets of one kind increase; 0 is before everything.
typedef uint64_t moe_ticket;

typedef struct moe_backend moe_backend;

// How a back end with memory of its own is fed. Uploads run beside the ops.
typedef struct {
    // Bytes in use on the device by this process, its context included, and bytes still free.
    void (*memory)(moe_backend *backend, size_t *used, size_t *available);
    // Page-locks host memory for `upload`.
    bool (*pin)(moe_backend *backend, void *host, size_t bytes, moe_fault *fault);
    void (*unpin)(moe_backend *backend, void *host);
    // `write` and `read` for several pieces, at the cost of one.
    void (*write_each)(moe_backend *backend, const moe_transfer *transfers, size_t count);
    void (*read_each)(moe_backend *backend, const moe_transfer *transfers, size_t count);
    // The ops issued so far.
    moe_ticket (*mark)(moe_backend *backend);
    // Starts the transfers, from pinned memory, once the ops up to `after` are done. Uploads finish
    // in order.
    moe_ticket (*upload)(moe_backend *backend, const moe_transfer *transfers, size_t count,
                         moe_ticket after);
    // Whether an upload has finished with its host memory; with `wait`, blocks until it has.
    bool (*uploaded)(moe_backend *backend, moe_ticket upload, bool wait);
    // The seconds that recent uploads took for each byte; 0 before the first.
    double (*upload_seconds_per_byte)(moe_backend *backend);
    // Ops issued from now on see the upload's bytes.
    void (*await)(moe_backend *backend, moe_ticket upload);
    // Optional: `experts` for every pick, with the same bits, and without the host's reading them.
    void (*resident_experts)(moe_backend *backend, moe_view out, moe_view in,
                             const moe_resident_experts *resident, float limit);
} moe_device_io;

typedef struct {
    void (*destroy)(moe_backend *backend);

    // Large blocks, aligned to 4096 bytes on the host and 256 on a device. NULL when refused.
    void *(*allocate)(moe_backend *backend, size_t bytes);
    void (*release)(moe_backend *backend, void *block, size_t bytes);

    // The workspace is all the memory that ops use beyond their arguments; the caller owns it.
    size_t (*workspace_bytes)(const moe_backend *backend, const moe_limits *limits);
    void (*use_workspace)(moe_backend *backend, const moe_limits *limits, void *workspace);

    // Copies from and to any host memory, in order with the ops. Both return when it is free.
    void (*write)(moe_backend *backend, void *to, const void *host, size_t bytes);
    void (*read)(moe_backend *backend, void *host, const void *from, size_t bytes);

    // Names the sequence and position of every row, for the ops below that depend on them. The
    // spans cover the rows in order, and stay valid until the next `join`.
    void (*begin)(moe_backend *backend, const moe_span *spans, size_t count);
    // Waits for all ops and uploads, and hands over and clears the first failure.
    bool (*join)(moe_backend *backend, moe_fault *fault);

    // Element by element, on views of one shape. Here and in `norm`, `out` may be an input.
    void (*copy)(moe_backend *backend, moe_view out, moe_view in);
    void (*scale)(moe_backend *backend, moe_view x, float factor);
    void (*clamp)(moe_backend *backend, moe_view x, float low, float high);
    void (*add)(moe_backend *backend, moe_view x, moe_view y, float factor); // x += factor * y
    void (*add_bias)(moe_backend *backend, moe_view x, const float *bias);   // bias [width]
    // out = value * kind(gate). A gate of width 1 covers its whole head.
    void (*gate)(moe_backend *backend, moe_view out, moe_view value, moe_view gate, moe_gate kind);

    // Sets *note to `mark` if it is 0 and `x` holds a NaN or an infinity.
    void (*note_nonfinite)(moe_backend *backend, uint32_t *note, moe_view x, uint32_t mark);

    // For each head, in / sqrt(mean of squares + epsilon) * weight [width].
    void (*norm)(moe_backend *backend, moe_view out, moe_view in, const float *weight,
                 float epsilon);

    // For residual streams, one to a head. `norm` with a weight [heads, width], times `factor`.
    void (*norm_streams)(moe_backend *backend, moe_view out, moe_view in, const float *weight,
                         float epsilon, float factor);
    // out [rows, 1, width] = the sum over streams, in order, of sigmoid(gates) * streams.
    void (*gather_streams)(moe_backend *backend, moe_view out, moe_view streams, moe_view gates);
    // Stream s += 2 * sigmoid(gates[s]) * update [rows, 1, width], with gates [rows, 1, streams].
    void (*inject_streams)(moe_backend *backend, moe_view streams, moe_view update, moe_view gates);

    // Up to 4 products of one input [rows, 1, cols], in any mix of encodings.
    void (*matmul)(moe_backend *backend, moe_view in, const moe_product *products, size_t count);
    void (*matmul_heads)(moe_backend *backend, moe_view out, moe_view in,
                         const moe_head_weights *weights);

    // angles [rows, 1, width]: magnitude * cos, then magnitude * sin, of the float32 product of
    // the row's position less `lag`, and each of the width / 2 frequencies.
    void (*rope_angles)(moe_backend *backend, moe_view angles, const float *frequencies,
                        float magnitude, size_t lag);
    // Turns each pair (a, b) of every head into (a cos - b sin, b cos + a sin).
    void (*rope)(moe_backend *backend, moe_view x, moe_view angles, moe_pairs pairs);

    // Stores each row at its position. Half floats round to nearest and saturate; NaN stays NaN.
    void (*kv_store)(moe_backend *backend, moe_kv cache, moe_view in);
    // Causal softmax attention over the cache, each row's own position included. Query head h
    // uses cache head h / (q.heads / keys.heads). A value is the first out.width numbers of its
    // cached row, so `values` may be `keys` itself (MLA).
    void (*attention)(moe_backend *backend, moe_view out, moe_view q, moe_kv keys, moe_kv values,
                      float scale);
    // The same over each row's picked groups and its unfinished one. A row that drops nothing has
    // the very bits that `attention` gives it.
    void (*attention_selected)(moe_backend *backend, moe_view out, moe_view q, moe_kv keys,
                               moe_kv values, float scale, moe_selected_groups selected);

    // Packs every head of every row, one after another.
    void (*quantize_kv)(moe_backend *backend, void *quantized, moe_view in, moe_kv_quant kv_quant);
    // Stores the rows [rows, 1, width] whose positions end a group of the series.
    void (*compressed_kv_store)(moe_backend *backend, moe_compressed_kv compressed, moe_view in);
    // out[t] = the last `ratio` rows of `in`, mixed channel by channel by the softmax of their
    // `gates`, or evenly if that has no data. The views are [rows, 1, width] and do not overlap.
    // At `state_offset` bytes, the recurrent block holds the last inputs and then the last gates,
    // if any, each as float [ratio - 1, width].
    void (*pool_rows)(moe_backend *backend, moe_view out, moe_view in, moe_view gates, size_t ratio,
                      size_t state_offset);
    // Lists the rows that score highest. Ties go to the lower index, and NaN ranks lowest.
    void (*select_rows)(moe_backend *backend, moe_index_lists best, const moe_index_search *search);
    // `out` may be `q`.
    void (*window_attention)(moe_backend *backend, moe_view out, moe_view q,
                             const moe_window *window);

    // In place, on logits [rows, 1, n (n + 2)] that were made from streams [rows, n, width].
    void (*stream_shares)(moe_backend *backend, moe_view logits, moe_view streams,
                          const moe_sinkhorn *sinkhorn);
    // out[j] = the sum over sources i, in order, of shares[i][j] * source i. The sources are
    // `update` [rows, 1, width], if it has data, and then the streams. `shares` is [rows, 1,
    // sources * out.heads], and `out` may be `streams`.
    void (*mix_streams)(moe_backend *backend, moe_view out, moe_view update, moe_view streams,
                        moe_view shares);
    // out [rows, streams, width] = each stream's gate * value [rows, 1, width]. It may be the keys.
    void (*gate_streams)(moe_backend *backend, moe_view out, moe_view value,
                         const moe_agreement *agreement);

    // out[t][c] = silu(sum over j of weights[c][j] * in[t - (taps - 1 - j) * dilation][c]), on
    // [rows, 1, width] views that do not overlap. The recurrent block holds the last inputs at
    // `state_offset` bytes: float [(taps - 1) * dilation, width], oldest first.
    void (*convolve)(moe_backend *backend, moe_view out, moe_view in, const float *weights,
                     size_t kernel_size, size_t dilation, size_t state_offset);
    void (*delta_rule)(moe_backend *backend, moe_view out, const moe_delta *delta);

    // picks [rows, routing.picks] from logits [rows, 1, experts], each row by ascending expert.
    // The experts are distinct and in range whatever the logits hold, NaN included.
    void (*route)(moe_backend *backend, moe_selected_expert *selected, moe_view logits,
                  const moe_routing *routing);
    // For every pick of every job, out[row][place] = down(silu(gate x) * up x), where x is
    // in[row] and `out` is [rows, picks, width]. Jobs have one shape, in any mix of encodings.
    // Gate x is first bounded above by `limit`, which may be infinite, and up x on both sides.
    void (*experts)(moe_backend *backend, moe_view out, moe_view in, const moe_expert_job *jobs,
                    size_t count, float limit);
    // out[row] = the sum over places, in order, of the pick's weight * parts[row][place].
    void (*combine)(moe_backend *backend, moe_view out, moe_view parts,
                    const moe_selected_expert *selected);
} moe_ops;

// Each back end's own struct begins with this one.
struct moe_backend {
    const moe_ops *ops;
    const moe_device_io *io; // NULL where the back end's memory is the host's
    moe_precision precision;
    char name[96]; // "avx2", "NVIDIA H100 80GB HBM3"
};
