// The checksums of one weight file of a packed folder: one for each expert, or in a safetensors
// file, one for each tensor. docs/packed-format.md defines them.
#pragma once

#include "format/checkpoint.h"

#define MOE_PACKED_REMEDY "; run the pull or pack that made it again"

struct moe_checksums {
    uint64_t header_bytes;
    uint64_t record_bytes, layer; // of a file of experts; `record_bytes` is 0 in any other
    const uint64_t *expected;
    size_t count;
    const moe_tensor **tensors; // those of the file that have bytes, by offset
    size_t tensor_count;
};

// False unless `value` is a checksum's 16 hex digits.
bool moe_checksum_parse(json_object *value, uint64_t *checksum);

// Whether a manifest's entry lists the checksum of the file's header, or of all of a file that has
// none. A failure to read is a failure.
bool moe_checksum_matches(moe_source *source, const json_object *entry, bool *matches,
                          moe_error *error);

// Gives weight file `file` the checksums in its manifest entry. The tensors must be sorted.
bool moe_checksums_attach(moe_checkpoint *checkpoint, size_t file, const json_object *entry,
                          moe_error *error);

// Records that the expert or tensor of checksum `index` is damaged, and is false.
bool moe_checksums_fail(const moe_weight_file *file, size_t index, bool more, moe_error *error);
