// A model in Ollama's store: a manifest that names blobs, which hold a GGUF file and what the
// Modelfile set.
//
//   manifests/HOST/NAMESPACE/NAME/TAG
//   blobs/sha256-HASH
#pragma once

#include "format/checkpoint.h"

#define MOE_OLLAMA_MODEL "model.gguf"

// The names that the Modelfile's blobs have in a source, and so in a packed folder; then NULL.
extern const char *const moe_ollama_settings[];

bool moe_is_ollama_manifest(const char *path);

// The blobs, under the names that a folder with the same model would give them.
moe_source *moe_ollama_open(const char *manifest, moe_error *error);

// Lays the Modelfile's PARAMETERs, if the source has any, over the checkpoint's defaults.
bool moe_ollama_apply_parameters(moe_checkpoint *checkpoint, moe_error *error);

// TEMPLATE, SYSTEM and, as a JSON array, MESSAGE; each may be NULL.
typedef struct {
    const char *template, *system, *messages;
} moe_modelfile;

bool moe_ollama_read_modelfile(moe_source *source, moe_arena *arena, moe_modelfile *modelfile,
                               moe_error *error);
