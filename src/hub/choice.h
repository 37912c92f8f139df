// Which of a repository's files make up the model.
#pragma once

#include "hub/hub.h"
#include "hub/listing.h"

#define MOE_HUB_INDEX "model.safetensors.index.json"

// Narrows a sorted listing to the GGUF files that `tag` picks or, if it is empty, to the
// safetensors model, else to a default GGUF one.
bool moe_hub_choose(moe_hub_listing *listing, const char *tag, moe_hub_scope scope,
                    moe_fault *fault);

// The rest take a narrowed listing.

// The (first) GGUF file, or NULL.
const char *moe_hub_chosen_gguf(const moe_hub_listing *listing);

// Keeps the shards that the index at `path` names, and is true, if they are all listed. Where it
// lies or is missing, keeps model*.safetensors if there are any.
bool moe_hub_follow_index(moe_hub_listing *listing, const char *path);

// Whether the names alone show a whole model: one file, or every part of a numbered set.
bool moe_hub_shards_are_whole(const moe_hub_listing *listing);
