// The names and the manifest of a packed folder. docs/packed-format.md describes the format.
#pragma once

#include "format/source.h"

#define MOE_PACKED_MANIFEST "moestream.json"
#define MOE_PACKED_JOURNAL "moestream.unfinished.json"
#define MOE_PACKED_GGUF_METADATA "metadata.gguf"
#define MOE_PACKED_PROJECTOR "mmproj.gguf"
#define MOE_PACKED_EXPERTS_MAGIC "MOEXPERT"
#define MOE_PACKED_EXPERTS_EXTENSION ".experts"

enum { MOE_PACKED_VERSION = 1, MOE_PACKED_RECORD_ALIGNMENT = 16384 };

// Whether the folder is a packed one, finished or not.
bool moe_packed_claims(const moe_source *source);

// The "layers" of a manifest or a journal, as [first, end). False if they are absent or damaged.
bool moe_packed_layers(const json_object *record, size_t *first, size_t *end);

// The manifest, if the folder is finished, is of this version, and has every file at its size.
json_object *moe_packed_manifest(moe_source *source, moe_error *error);

// The member of a manifest's "files" with that name, or NULL.
const json_object *moe_packed_entry(const json_object *manifest, const char *name);
