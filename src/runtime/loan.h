// Memory that an engine borrows from its budget for a passing need. Cached experts give way for it
// where nothing is spare. Only the thread that has the engine may take or return it.
#pragma once

#include "runtime/engine.h"

// Zeroed, it holds nothing.
typedef struct {
    char *memory; // aligned for direct reads
    char *block;
    size_t bytes;
    moe_tier tier;
    bool in_room; // among the sequences' state, and not allocated for itself
} moe_loan;

// Both are false, with nothing changed, if the budget has no room. The second gives no memory, but
// leave to allocate so much of the host's.
bool moe_loan_take(moe_engine *engine, moe_tier tier, size_t bytes, moe_loan *loan);
bool moe_loan_take_headroom(moe_engine *engine, size_t bytes, moe_loan *loan);

void moe_loan_return(moe_engine *engine, moe_loan *loan);
