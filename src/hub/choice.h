// Which of a repository's files make up the model.
#pragma once

#include "hub/hub.h"
#include "hub/listing.h"

#define MOE_HUB_INDEX "model.safetensors.index.json"

// Narrows a sorted listing to the GGUF files that `tag` picks or, if it is empty, to the
// safetensors model, else to a default GGUF one.
bool moe_hub_choose(moe_hub_listing *listing, const char *tag, moe_hub_scope scope,
                    moe_error *error);

// Visits each model in a sorted listing, whole or not, with the tag that picks it and its weights.
typedef bool moe_hub_model_visitor(void *context, const char *tag, const moe_hub_listing *weights,
                                   moe_error *error);
bool moe_hub_each_model(const moe_hub_listing *listing, moe_hub_model_visitor *visit, void *context,
                        moe_error *error);

// The rest take a narrowed listing.

// The (first) GGUF file, or NULL.
const char *moe_hub_chosen_gguf(const moe_hub_listing *listing);

// Keeps the shards that the index at `path` names, and is true, if they are all listed. Where it
// lies or is missing, keeps model*.safetensors if there are any. As in a folder, a
// model.safetensors that it does not name takes the shards' place.
bool moe_hub_follow_index(moe_hub_listing *listing, const char *path);

// Whether the names alone show a whole model: one file, or every part of a numbered set.
bool moe_hub_shards_are_whole(const moe_hub_listing *listing);

// Whether they show a numbered set with a gap.
bool moe_hub_lacks_a_part(const moe_hub_listing *listing);
