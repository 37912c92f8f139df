// The weights that stay in memory: how much room they take, and reading them into it.
#pragma once

#include "base/pool.h"
#include "base/progress.h"
#include "io/reader.h"
#include "runtime/step/pass.h"

// One back end's layers, and those among them whose matrices are streamed instead. The final norm,
// the output matrix and the draft head go with the last layer.
typedef struct {
    moe_layer_range layers, streamed;
    size_t segment_bytes; // of the back end's blocks, as in base/segment.h
} moe_share;

size_t moe_weights_bytes(const moe_bound_model *model, moe_share share, bool device);
size_t moe_resident_bytes(const moe_resident *resident, bool device);

// Points a matrix's field at `memory`, and prepares the read that fills it.
void moe_place_on_host(const moe_resident *resident, char *memory, moe_read *read);

// Fills `memory`, which is the back end's, and points the model's fields into it. The rotary
// frequencies come first.
bool moe_weights_load(const moe_bound_model *model, moe_share share, moe_backend *backend,
                      char *memory, moe_reader *reader, moe_pool *pool, const moe_watcher *progress,
                      moe_error *error);

// The most host memory that loading holds besides.
enum { MOE_LOADING_BYTES = 12 << 20 };
