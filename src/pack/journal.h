// The journal of an unfinished packed folder: which job began it, and how far that has come.
//
// It is written before anything else and removed after the manifest is in place, so the folder is
// finished exactly when it has a manifest and no journal.
#pragma once

#include "pack/folder.h"
#include "pack/scatter.h"

typedef struct {
    const moe_job *job;
    const moe_layout *layout;
    const moe_folder *folder;
    moe_scatter_position position;
} moe_journal;

bool moe_journal_save(const moe_journal *journal, moe_error *error);

// Takes up the position in the folder's journal, if the earlier work is still of use. If it is this
// job's but void, removes the settings that it wrote. Another job's work is a failure.
bool moe_journal_resume(moe_journal *journal, moe_error *error);

// Whether a journal or a manifest is for the job's width and the layout's layers.
bool moe_record_fits(const json_object *record, const moe_job *job, const moe_layout *layout);

// The pinned id that an unfinished run of the same job was reading, in `arena`; or NULL.
const char *moe_journal_pin(const moe_job *job, moe_arena *arena);
