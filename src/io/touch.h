// A read into memory that was never used stops the reader's thread until the system has supplied
// the pages, and the disk with it. Threads that would only wait take those faults beforehand.
#pragma once

#include "base/pool.h"

// Both set some of the bytes to zero.
void moe_touch(char *memory, size_t bytes);
void moe_touch_together(moe_pool *pool, char *memory, size_t bytes);
