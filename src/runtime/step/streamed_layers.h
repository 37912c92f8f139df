// Layers whose dense matrices do not fit the budget either. They are read again in every step,
// each into one of two buffers while the layer before it runs in the other.
#pragma once

#include "io/reader.h"
#include "runtime/step/pass.h"

typedef struct moe_streamed moe_streamed;

// Norms, routers and the head are small or needed out of turn, and always stay.
static inline bool moe_is_streamed(const moe_resident *resident, moe_layer_range streamed) {
    return resident->role == MOE_ROLE_MATRIX && resident->layer >= streamed.first &&
           resident->layer < streamed.end;
}

// Both buffers.
size_t moe_streamed_bytes(const moe_bound_model *model, moe_layer_range layers);

// Points the layers' matrices into `memory`, which is the host's.
moe_streamed *moe_streamed_open(const moe_bound_model *model, moe_layer_range layers, char *memory,
                                moe_reader *reader, moe_error *error);
void moe_streamed_close(moe_streamed *streamed);

// Before each layer of a step, streamed or not, in order. It may start at any layer, run one
// several times, and turn back. Returns the seconds that it waited.
double moe_streamed_await(moe_streamed *streamed, size_t layer, moe_error *error);
// After each step, failed or not.
void moe_streamed_settle(moe_streamed *streamed);
