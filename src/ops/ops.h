// The op table: all that a layer can ask of a back end.
//
// The numeric contract. Within one back end, precision and KV type, the bits of an output row
// depend only on that row's inputs and on its own sequence's state. They never depend on how many
// rows the call has, which rows or experts share it, the thread count, the instruction set or an
// address.
//
// Addresses are in the back end's memory unless marked "host". The structs and arrays passed are
// the host's, and need not outlive the call. Ops may run later, in order, and return nothing: the
// first failure sticks, and surfaces at `join`.
#pragma once

#include "base/error.h"
#include "ops/attention.h"
#include "ops/experts.h"
#include "ops/recurrence.h"
#include "ops/streams.h"

static inline bool moe_meets_int8(const moe_matrix *weights) {
    return moe_has_integer_codes(weights->encoding);
}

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

// The most that ops will be asked for, from which a back end sizes its workspace.
typedef struct {
    size_t rows, spans;
    size_t positions;   // of one sequence
    size_t input_width; // heads * width of the input of any `matmul` or `matmul_heads`
    size_t matrix_cols; // the most columns of their matrices; 0 stands for `input_width`
    size_t experts, top_k, expert_input, expert_intermediate_size;
    size_t heads, key_width, value_width; // of `attention`: query heads, and one head's widths
    // Of the queries of `select_rows` and `compressed_attention`.
    size_t quantized_heads, quantized_width;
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
    bool (*pin)(moe_backend *backend, void *host, size_t bytes, moe_error *error);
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
    // Optional: `experts` for all that a router selected, with the same bits, and without the
    // host's reading the selection.
    void (*resident_experts)(moe_backend *backend, moe_view out, moe_view in,
                             const moe_resident_experts *resident, moe_activation activation);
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
    bool (*join)(moe_backend *backend, moe_error *error);

    // Element by element, on views of one shape. Here and in `norm`, `out` may be an input.
    void (*copy)(moe_backend *backend, moe_view out, moe_view in);
    void (*scale)(moe_backend *backend, moe_view x, float factor);
    void (*clamp)(moe_backend *backend, moe_view x, float low, float high);
    void (*add)(moe_backend *backend, moe_view x, moe_view y, float factor); // x += factor * y
    void (*add_bias)(moe_backend *backend, moe_view x, const float *bias);   // bias [width]
    void (*activate)(moe_backend *backend, moe_view x, moe_activation activation);
    // out = activation(gate) * value. A gate of width 1 covers its whole head.
    void (*gate)(moe_backend *backend, moe_view out, moe_view value, moe_view gate,
                 moe_activation activation);

    // Sets *note to `mark` if it is 0 and `x` holds a NaN or an infinity.
    void (*note_nonfinite)(moe_backend *backend, uint32_t *note, moe_view x, uint32_t mark);

    void (*norm)(moe_backend *backend, moe_view out, moe_view in, const moe_norm *norm);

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

    // Stores each row at its position, as the back end's moe_kv_type says.
    void (*kv_store)(moe_backend *backend, moe_kv cache, moe_view in);
    void (*attention)(moe_backend *backend, moe_view out, moe_view q,
                      const moe_attention *attention);

    // selected [rows, top_k] from logits [rows, 1, experts], each row by ascending expert. The
    // experts are distinct and in range whatever the logits hold, NaN included.
    void (*route)(moe_backend *backend, moe_selected_expert *selected, moe_view logits,
                  const moe_routing *routing);
    // For every place of every job, out[row][place] = the expert's result for in[row], where `out`
    // is [rows, top_k, width]. Jobs have one shape, in any mix of encodings.
    void (*experts)(moe_backend *backend, moe_view out, moe_view in, const moe_expert_job *jobs,
                    size_t count, moe_activation activation);
    // out[row] = the sum over places, in order, of the place's weight * parts[row][place].
    void (*combine)(moe_backend *backend, moe_view out, moe_view parts,
                    const moe_selected_expert *selected);

    // The rest are optional. A layer that needs one which a device leaves NULL runs on the CPU.

    // x *= 1 + alpha * ln(max(1, (position + 1) / threshold)), which sharpens long attention.
    void (*scale_by_position)(moe_backend *backend, moe_view x, float alpha, size_t threshold);

    // On [rows, 1, width] views that do not overlap.
    void (*convolve)(moe_backend *backend, moe_view out, moe_view in,
                     const moe_convolution *convolution);
    void (*delta_rule)(moe_backend *backend, moe_view out, const moe_delta *delta);
    void (*ssm_scan)(moe_backend *backend, moe_view out, const moe_ssm *ssm);

    // A row that ends a group receives the group's mix, and any other zeros.
    void (*pool_rows)(moe_backend *backend, moe_view out, const moe_pooling *pooling);
    // Quantizes every head of every row, one after another.
    void (*quantize_kv)(moe_backend *backend, void *quantized, moe_view in, moe_kv_quant kv_quant);
    // Stores the rows [rows, 1, width] whose positions end a group.
    void (*compressed_kv_store)(moe_backend *backend, moe_compressed_kv compressed, moe_view in);
    // Lists the rows that score highest. Ties go to the lower index, and NaN ranks lowest.
    void (*select_rows)(moe_backend *backend, moe_index_lists best, const moe_index_search *search);
    // `out` may be `q`.
    void (*compressed_attention)(moe_backend *backend, moe_view out, moe_view q,
                                 const moe_compressed_attention *attention);

    // out [rows, 1, width] = the sum over streams, in order, of sigmoid(gates) * streams.
    void (*gather_streams)(moe_backend *backend, moe_view out, moe_view streams, moe_view gates);
    // Stream s += 2 * sigmoid(gates[s]) * update [rows, 1, width], with gates [rows, 1, streams].
    void (*inject_streams)(moe_backend *backend, moe_view streams, moe_view update, moe_view gates);
    // In place, on logits [rows, 1, n (n + 2) or n] that were made from streams [rows, n, width].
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
    // out [rows, queries, width], from any number of streams, which it does not overlap.
    void (*attend_streams)(moe_backend *backend, moe_view out, moe_view streams,
                           const moe_stream_attention *attention);
} moe_ops;

// Each back end's own struct begins with this one.
struct moe_backend {
    const moe_ops *ops;
    const moe_device_io *io; // NULL where the back end's memory is the host's
    moe_precision precision;
    char name[96]; // "avx2", "NVIDIA H100 80GB HBM3"
    // Optional, for the ops that it runs only at some shapes. An entry takes its op's arguments,
    // reads no address, and fails as the op would. The dry run calls these.
    const moe_ops *shape_checks;
    // Ops run behind the host: each costs a launch, and a `read` has to wait for them.
    bool queues_ops;
    // Whoever opens the back end may set this, before it sizes any state. One that cannot keep
    // such a cache declines `kv_store` in its shape checks.
    bool int8_kv;
    bool int16_kv; // likewise, in place of half floats; only the CPU keeps such a cache
};

static inline moe_kv_type moe_kv_type_of(const moe_backend *backend) {
    if (backend->int8_kv)
        return MOE_KV_TYPE_INT8;
    if (backend->precision == MOE_PRECISION_F32)
        return MOE_KV_TYPE_F32;
    return backend->int16_kv ? MOE_KV_TYPE_INT16 : MOE_KV_TYPE_F16;
}
