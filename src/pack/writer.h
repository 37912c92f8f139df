// Scattered writes into the files of a layout, with little of them in the page cache at a time.
#pragma once

#include "pack/layout.h"

typedef struct moe_writer moe_writer;

// `chosen` has a flag for each of the layout's files, or is NULL for all.

// Bytes of disk that those files in `folder` have yet to take.
uint64_t moe_writer_space_needed(const moe_layout *layout, const bool *chosen, const char *folder);

// Whether every weight file of the layout is there at its size.
bool moe_writer_files_exist(const moe_layout *layout, const char *folder);

// Gives each weight file among them its full size and its header, and keeps what else it holds.
moe_writer *moe_writer_open(const moe_layout *layout, const bool *chosen, const char *folder,
                            moe_error *error);

bool moe_writer_write(moe_writer *writer, size_t file, uint64_t offset, const void *bytes,
                      size_t length, moe_error *error);

// Reads back what an earlier run wrote.
bool moe_writer_read(moe_writer *writer, size_t file, uint64_t offset, void *bytes, size_t length,
                     moe_error *error);

// Returns when all that was written would survive a power cut.
bool moe_writer_sync(moe_writer *writer, moe_error *error);

void moe_writer_close(moe_writer *writer);
