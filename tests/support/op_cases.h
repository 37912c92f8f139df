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

enum { OP_CASES = 15 };
extern const op_case op_cases[OP_CASES];

size_t op_variants(const op_case *op);

void run_matmul(op_rig *rig, size_t variant);
void run_matmul_heads(op_rig *rig, size_t variant);
void run_experts(op_rig *rig, size_t variant);
