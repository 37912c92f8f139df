// A vision projector (mmproj): the GGUF file with the vision tower of a GGUF model.
#pragma once

#include "format/checkpoint.h"

// The one among the files of a GGUF model's source that goes with it, or NULL.
const moe_source_file *moe_find_projector(const moe_checkpoint *checkpoint);

// As a checkpoint of its own, with tensors and `gguf_numbers` but no config. It is refused unless
// its clip.projector_type is `type`.
moe_checkpoint *moe_projector_open(moe_source *source, const moe_source_file *file,
                                   const char *type, moe_error *error);
