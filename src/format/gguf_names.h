// GGUF file naming conventions: which files are models, and which side files go with them. Names
// are relative to a source, and may lie in a subfolder.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Not a vision projector, a draft model or head, or an importance matrix, which come as GGUF too.
bool moe_is_gguf_model_name(const char *name);
bool moe_is_gguf_head_name(const char *name);

// How well a side file suits a model: 0 is best, and MOE_UNSUITED is not at all.
enum { MOE_UNSUITED = 1000 };

// A draft head serves the models in its own folder: best the one that it is named after, then those
// nearest to it in bits.
unsigned moe_gguf_head_rank(const char *name, const char *model);
// The same with dspark-*.gguf too. Most such files do not run here, and only their headers tell.
unsigned moe_gguf_drafter_rank(const char *name, const char *model);

// A vision projector lies in the model's folder or at the top; 16 bits are best.
unsigned moe_gguf_projector_rank(const char *name, const char *model);
// The same where models of several names lie together, so that it must bear this one's.
unsigned moe_gguf_named_projector_rank(const char *name, const char *model);

// A per-layer embedding table, ple-*.gguf, lies in the model's folder or at the top. Best is one
// that bears the model's name, and then the nearest to it in bits.
unsigned moe_gguf_table_rank(const char *name, const char *model);
// Whether its name says that a model comes without that table.
bool moe_gguf_lacks_table(const char *model);

// Whether two files differ only in their quantization or their part.
bool moe_gguf_same_base(const char *a, const char *b);
