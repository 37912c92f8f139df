// A model's part in a cluster.
#pragma once

#include "api/handle.h"

struct moe_cluster {
    moe_ring *ring;
    moe_cluster_options options;
};

// What rank 0 is about to do with its model, which the others then do with theirs.
typedef enum { MOE_JOB_PLAN, MOE_JOB_MEASURE, MOE_JOB_LOAD } moe_job_kind;

// Binds the layers that this process is to run: its share of a cluster's, or else all.
bool moe_take_layers(moe_model *model, const moe_settings *settings, moe_job_kind kind,
                     moe_error *error);
bool moe_rebind(moe_model *model, moe_layer_range layers, moe_error *error);

// Adds every rank's share to the model's report, once all have planned or loaded.
bool moe_gather_shares(moe_model *model, moe_ring *ring, moe_error *error);

// The same, for shares that were all planned here. Takes over the heap array.
void moe_report_shares(moe_model *model, moe_share_report *shares, size_t count);
moe_share_report moe_share_of(const moe_model *model);
