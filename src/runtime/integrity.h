// Checksum verification of a packed folder as it is read: each expert and each tensor is hashed
// once, from the very bytes that the reader delivers.
#pragma once

#include "base/progress.h"
#include "io/reader.h"
#include "models/model.h"

typedef struct moe_integrity moe_integrity;

// From now on a read of damaged bytes fails. Files without checksums pass unchecked. Close it after
// the reader.
moe_integrity *moe_integrity_open(const moe_checkpoint *checkpoint, moe_reader *reader,
                                  moe_error *error);
void moe_integrity_close(moe_integrity *integrity);

// After loading: reads through those of the model's tensors that have not passed whole, such as the
// embedding, which is otherwise read a row at a time.
bool moe_integrity_check_rest(moe_integrity *integrity, const moe_bound_model *model,
                              const moe_watcher *progress, moe_error *error);
