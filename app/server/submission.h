// From a request that has been read to the library's queue.
#pragma once

#include "reply.h"

// Makes the prompt and claims memory. Whatever can be refused is refused here, while the status is
// still to be sent.
bool reply_prepare(reply *self);

// Takes a place in the model's queue for scoring or embedding, which the library does not count. It
// lasts until the request's reply takes it over, or the request ends.
bool join_queue(exchange *asked);
void leave_queue(exchange *asked);

// From here on the reply is generated whether or not its client reads. Only a request's first
// choice can find the queue full.
void reply_submit(reply *self);
