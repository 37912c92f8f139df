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

enum { OP_CASES = 21 };
extern const op_case op_cases[OP_CASES];

size_t op_variants(const op_case *op);

void run_matmul(op_rig *rig, size_t variant);
void run_matmul_heads(op_rig *rig, size_t variant);
void run_experts(op_rig *rig, size_t variant);
void run_wide_experts(op_rig *rig, size_t form); // rows that fill many registers, and part of one

void run_quantize_kv(op_rig *rig, size_t variant);
void run_pool_rows(op_rig *rig, size_t variant);
void run_select_rows(op_rig *rig, size_t variant);
void run_window_attention(op_rig *rig, size_t variant);
void run_long_window_attention(op_rig *rig); // rows and heads that fill a GPU
void run_hyper_connections(op_rig *rig, size_t variant);
void run_note_nonfinite(op_rig *rig, size_t variant);

// Each gives every sequence random packed rows for its earlier positions.
void give_compressed(op_rig *rig, moe_compressed_kv compressed);
void give_window(op_rig *rig, const moe_window *window, size_t width);
moe_index_lists new_lists(op_rig *rig, size_t most);
moe_index_lists sparse_lists(op_rig *rig, size_t most, size_t ratio);
