// The roofline: what this machine's disk, memory and processor can do, and what a model asks.
#pragma once

#include "runtime/plan/plan.h"

typedef struct {
    double disk, memory;  // bytes a second
    double fresh_pages;   // likewise, as all threads touch them for the first time
    double multiply_adds; // on int8, a second
} moe_rates;

// How to measure: through a block of memory, and with reads of one size for some time.
typedef struct {
    moe_io_method method;
    const char *const *mirrors;
    size_t mirror_count;
    size_t read_bytes;
    double seconds;
    char *block;
    size_t block_bytes;
} moe_trial;

bool moe_trial_open(moe_trial *trial, size_t block_bytes, moe_error *error);
void moe_trial_close(moe_trial *trial);

// This comes first, as it makes the block resident.
void moe_measure_processor(const moe_machine *machine, const moe_trial *trial, moe_rates *rates);

// Direct reads at random places in the checkpoint's largest file; for one that is still on the
// hub, in a temporary file where it would be downloaded to. The mirrors' rates are added.
bool moe_measure_disk(const moe_checkpoint *checkpoint, const moe_trial *trial, double *rate,
                      moe_error *error);

typedef struct {
    double rate;
    const char *method; // the way of reading that the file system allowed
} moe_disk_speed;

// The same for a large file, or for a temporary one in a folder.
bool moe_measure_path(const char *path, moe_disk_speed *speed, moe_error *error);

// What a token needs.
typedef struct {
    double dense_bytes, routed_bytes;
    double streamed_bytes; // the dense bytes that every step reads from disk
    double multiply_adds;  // without the last experts and the head, which a prefill needs once
    double expert_bytes;   // of all routed experts
    size_t experts;
} moe_demand;

moe_demand moe_model_demand(const moe_bound_model *model, const moe_memory_plan *plan);

// Tokens a second at the rate of whichever resource is scarcest, when each token reads
// `disk_bytes` from disk.
double moe_decode_ceiling(const moe_demand *demand, const moe_rates *rates, double disk_bytes);
double moe_prefill_ceiling(const moe_demand *demand, const moe_rates *rates, double disk_bytes);
