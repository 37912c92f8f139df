// The activation and biases of experts that are more than SwiGLU, which the products apply
// themselves. Each is one more launch, so that the usual expert pays nothing for them.
#pragma once

#include "backends/cuda/product.cuh"

namespace moe {

struct expert_biases {
    moe_bias gate, up, down;
    size_t end_token; // of this expert's, which follow those of the one before
};

struct expert_form {
    moe_activation activation;
    uint16_t gated, interleaved;
    // In device memory, one for each of a round's experts. Without a table, `first` has the
    // addresses that the batch's shifts count from.
    const expert_biases *table;
    size_t table_size;
    expert_biases first;
};

// `down` is the batch of the second product. Each row of its input holds the results of the first:
// the gate's and then the up projection's, both interleaved, or the latter alone. This replaces
// them with the activations, and quantizes those.
void activate_experts(gpu &g, batch &down, const expert_form &form);
void add_down_biases(gpu &g, moe_view out, const batch &down, const expert_form &form);

} // namespace moe
