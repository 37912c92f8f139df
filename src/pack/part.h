// Packing only some of a model's layers, for one rank of a cluster.
#pragma once

#include "pack/job.h"
#include "pack/tensor_roles.h"

typedef struct {
    moe_layer_range layers;
    bool whole; // they are all of the model's, which needs no fingerprint
    uint64_t fingerprint;
} moe_part;

// The layers that the job is to write: those asked for, this rank's share, or all that there are.
bool moe_part_choose(moe_part *part, const moe_job *job, const moe_bound_model *model,
                     moe_error *error);

// Drops the tensors that the part's layers have no use for.
bool moe_part_select(const moe_part *part, const moe_bound_model *model, moe_use *uses,
                     moe_error *error);

// Where this rank of the ring writes, as a heap string: `folder`, or if a lower rank sees the very
// same one, a folder beside it. Every rank calls it.
char *moe_part_folder(moe_ring *ring, const char *folder, moe_error *error);
