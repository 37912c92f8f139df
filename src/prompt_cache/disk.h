// The prompt cache's disk tier: one private file for each entry, which is whole or absent.
// Several processes may share a folder: writers take turns, and readers need no lock.
#pragma once

#include "prompt_cache/entry.h"

typedef struct moe_cache_folder moe_cache_folder;

enum { MOE_DISK_BUFFER = 1 << 20 };

// A model's path, cut to fit an entry's header.
typedef struct {
    char text[1024];
} moe_entry_model;

// A heap string, or NULL with no home folder.
char *moe_disk_default_path(void);

// `model` is written into each new entry, for people who list them.
moe_cache_folder *moe_disk_open(const char *path, const char *model, moe_error *error);
void moe_disk_close(moe_cache_folder *folder);

// Gives up on a process that holds the lock for long, as one that was stopped with Ctrl-Z may.
bool moe_disk_lock(moe_cache_folder *folder, moe_error *error);
void moe_disk_unlock(moe_cache_folder *folder);

// Brings the index up to date with the files that are there, of any model; which costs nothing
// unless another process has added or removed one. Call it first after taking the lock.
void moe_disk_list(moe_cache_folder *folder, moe_entry_index *index, moe_error *error);
// Reads an entry's size again, and the worth that other processes may have given it.
void moe_disk_look(moe_cache_folder *folder, moe_entry *entry);

// The time as files have it, in the unit of an entry's worth.
int64_t moe_disk_now(void);

// What the entries, which now take `used` bytes, may take in all if the disk is to keep its margin:
// a tenth of its size, or 2 GiB if that is less.
size_t moe_disk_capacity(const moe_cache_folder *folder, size_t used);

// Empty if the entry does not say.
moe_entry_model moe_disk_model_of(moe_cache_folder *folder, const moe_entry *entry);

// The size of the file for a body.
size_t moe_disk_bytes(size_t body_bytes);

// Fills in the entry's tokens, and with a `body`, that too. A failure says what is wrong with the
// file, and may leave anything in the body.
bool moe_disk_read(moe_cache_folder *folder, moe_entry *entry, const moe_body *body,
                   moe_error *error);
// With the lock. On failure both leave errno set.
bool moe_disk_write(moe_cache_folder *folder, moe_entry *entry, const moe_body *body,
                    moe_error *error);
bool moe_disk_remove(moe_cache_folder *folder, moe_entry *entry);
// Stores the entry's worth, as its file's time.
void moe_disk_touch(moe_cache_folder *folder, const moe_entry *entry);
