// A tower's weights stream through two buffers: one stage's are read while the stage before runs.
#pragma once

#include "io/reader.h"
#include "models/vision/tower.h"

typedef struct {
    const moe_tower *tower;
    moe_reader *reader;
    char *buffers[2]; // host: for the even stages and the odd ones
    char *on_device;  // for any one stage; NULL on the CPU

    // The stage being read.
    size_t stage, count;
    const moe_resident *residents;
    struct moe_tower_read *reads;
} moe_tower_weights;

size_t moe_tower_buffer_bytes(const moe_tower *tower, size_t buffer);
size_t moe_tower_device_bytes(const moe_tower *tower);

// With the members up to `on_device` set, starts reading the first stage.
bool moe_tower_weights_open(moe_tower_weights *weights, moe_error *error);

// Points the tower at the next stage's weights, in place of the last one's, and starts reading the
// one after. The back end must be at rest. `pinned` tells that a device can upload from the
// buffers.
bool moe_tower_weights_next(moe_tower_weights *weights, moe_backend *backend, bool pinned,
                            moe_error *error);

void moe_tower_weights_close(moe_tower_weights *weights);
