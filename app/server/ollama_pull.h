// Ollama's /api/pull: downloads a model from the hub, on a thread of its own, and tells how far it
// has come.
#pragma once

#include "exchange.h"

// Leaves the whole answer in `out`, or sets the exchange's `download` and begins the stream.
void answer_pull(exchange *self);
// Waits until the stream has more in `out`, or has ended.
void download_continue(exchange *self);
// Cancels it, if it still runs. The next pull of that model resumes. NULL will do.
void download_free(struct download *self);
