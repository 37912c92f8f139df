// Resizing an engine's rooms to what the ledger grants. All of it needs the ledger's lock.
#pragma once

#include "runtime/engine.h"

extern const moe_grant_ops MOE_ROOM_GRANT_OPS;

// Brings the floor of the stage's account up to date with its state heap.
void moe_room_note_state(moe_engine *engine, moe_tier tier);
