// A body with images may be far larger than the memory that is kept for requests. It borrows what
// its images take from the cached experts, for as long as it lasts.
#pragma once

#include "exchange.h"

// The most that a body may have, images included.
size_t largest_body(server *owner);

// While the body arrives, and once it has. Both do nothing for one within --max-body.
bool borrow_for_upload(exchange *self, size_t length);
bool borrow_for_images(exchange *self);

void repay_for_images(exchange *self);
