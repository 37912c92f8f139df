// What every back end is asked to compute. A case draws the same inputs on each, runs its op step
// by step, and leaves the outputs in the rig's results.
#pragma once

#include "support/op_rig.h"

typedef struct {
    const char *name;
    void (*run)(op_rig *rig, size_t variant);
    size_t variants;    // beyond those for the matrix forms
    bool for_each_form; // those come first
    // How far a GPU may be from the CPU, as a share of an output's largest magnitude. Only ops
    // that differ between precisions have a second figure.
    float tolerance, fast_tolerance;
} op_case;

enum { OP_CASES = 31 };
extern const op_case op_cases[OP_CASES];

size_t op_variants(const op_case *op);

enum { ACTIVATIONS = 11, EXPERT_ACTIVATIONS = 10 }; // the latter are the first, which experts have
extern const moe_activation activations[ACTIVATIONS]; // every kind, some also with a limit

enum { DENSE_ATTENTION_CASES = 9, SPARSE_ATTENTION_CASES = 5, LOCAL_ATTENTION_CASES = 7 };
void run_kv_store(op_rig *rig, size_t variant);
void run_attention(op_rig *rig, size_t variant);
void run_sparse_attention(op_rig *rig, size_t variant);
void run_local_attention(op_rig *rig, size_t variant); // sliding windows and distance biases
void run_bidirectional_attention(op_rig *rig, size_t variant);
// The same, with an 8-bit cache.
enum { INT8_ATTENTION_CASES = 10 };
void run_int8_kv_store(op_rig *rig, size_t variant);
void run_int16_kv_store(op_rig *rig, size_t variant);
void run_int16_attention(op_rig *rig, size_t variant);
void run_int8_attention(op_rig *rig, size_t variant);
// Sets the keys and values, in pages or with a window in rings, with random earlier positions.
void give_caches(op_rig *rig, moe_attention *attention, size_t heads, size_t key_width,
                 size_t value_width, size_t window);

enum { CONVOLUTION_CASES = 9, STATE_SHAPES = 4 };
void run_convolve(op_rig *rig, size_t variant);
void run_delta_rule(op_rig *rig, size_t variant);
void run_ssm_scan(op_rig *rig, size_t variant);

void run_matmul(op_rig *rig, size_t variant);
void run_matmul_heads(op_rig *rig, size_t variant);
void run_experts(op_rig *rig, size_t variant);
void run_wide_experts(op_rig *rig, size_t form); // rows that fill many registers, and part of one

// Each activation in turn, with and without a gate, biases and interleaved rows. The first
// QUANTIZED_EXPERT_FORMS have weights that meet int8 activations.
enum { QUANTIZED_EXPERT_FORMS = 12, EXPERT_FORMS = 15 };
void run_expert_forms(op_rig *rig, size_t variant);
// Random biases of the type that `variant` picks.
moe_bias random_bias(op_rig *rig, size_t count, size_t variant);

void run_quantize_kv(op_rig *rig, size_t variant);
void run_pool_rows(op_rig *rig, size_t variant);
void run_select_rows(op_rig *rig, size_t variant);
void run_compressed_attention(op_rig *rig, size_t variant);
void run_long_compressed_attention(op_rig *rig); // rows and heads that fill a GPU
void run_hyper_connections(op_rig *rig, size_t variant);
void run_note_nonfinite(op_rig *rig, size_t variant);

// Each gives every sequence random quantized rows for its earlier positions.
void give_compressed(op_rig *rig, moe_compressed_kv compressed);
void give_window(op_rig *rig, const moe_compressed_attention *window, size_t width);
moe_index_lists new_lists(op_rig *rig, size_t most);
moe_index_lists sparse_lists(op_rig *rig, size_t most, size_t ratio);
