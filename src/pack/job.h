// One run of `pack` or `pull`: takes a folder from whatever state it is in to the finished one, and
// never overwrites a setting that is there.
#pragma once

#include "format/checkpoint.h"
#include "pack/pack.h"

typedef struct {
    const char *origin; // the hub id, or the source's full path
    const char *pinned; // the hub id with its commit, or NULL
    const char *folder;
    const moe_pack_options *options;
} moe_job;

bool moe_job_run(const moe_job *job, const moe_checkpoint *checkpoint, const moe_watcher *progress,
                 moe_error *error);
