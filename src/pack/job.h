// One run of `pack` or `pull`: takes a folder from whatever state it is in to the finished one.
//
// The journal is written before anything else and removed after the manifest is in place, so the
// folder is finished exactly when it has a manifest and no journal. The journal counts the shards
// that are safely on disk.
#pragma once

#include "format/checkpoint.h"
#include "pack/pack.h"

typedef struct {
    const char *origin; // the hub id as it was given, or the source's full path
    const char *pinned; // the hub id with its commit, or NULL
    const char *folder;
    const moe_pack_options *options;
} moe_job;

bool moe_job_run(const moe_job *job, const moe_checkpoint *checkpoint, const moe_progress *progress,
                 moe_fault *fault);

// The pinned id that an unfinished run of the same job was reading, in `arena`; or NULL.
const char *moe_job_unfinished_pin(const moe_job *job, moe_arena *arena);
