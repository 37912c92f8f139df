// Whether a zero-centred RMSNorm's stored weights hold 1 + w. Where the files leave that in doubt,
// the model is loaded both ways, and the reading under which it makes sense of a text is kept.
#pragma once

#include "api/handle.h"

// Does nothing unless there is doubt. Call it before the model is planned or loaded.
bool moe_settle_norms(moe_model *model, const moe_settings *settings, const moe_watcher *watcher,
                      moe_error *error);

// Puts the decision and its ground into the model's report.
void moe_report_norms(moe_model *model);
