// The worker: the side of every rank but the first.
#pragma once

#include "runtime/engine.h"

// Does what rank 0 commands until it stops. A step that fails is rank 0's to report; this fails
// only if the ring does.
bool moe_worker_run(moe_engine *engine, moe_error *error);
