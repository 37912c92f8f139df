// From a request that has been read to the library's queue.
#pragma once

#include "reply.h"

// Makes the prompt and claims memory. Whatever can be refused is refused here, while the status is
// still to be sent.
bool reply_prepare(reply *self);

// From here on the reply is generated whether or not its client reads. Only a request's first
// choice can find the queue full.
void reply_submit(reply *self);
