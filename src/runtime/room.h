// An engine's memory grant. Each stage has a room, which cached experts fill from below and
// sequence state from above, and of which it may use as much as the ledger grants.
#pragma once

#include "runtime/engine.h"

// Plans the engine's memory, and has the models that are loaded give up what it needs.
bool moe_room_admit(moe_engine *engine, moe_bound_model *model, const moe_settings *settings,
                    moe_error *error);
// A large block of the stage's memory, or NULL.
char *moe_stage_allocate(const moe_stage *stage, size_t bytes, moe_error *error);
// Allocates the stage's room and its state heap.
bool moe_room_create(moe_engine *engine, moe_tier tier, moe_error *error);
// Once there is an expert cache. From now on the room may grow and shrink.
bool moe_room_open(moe_engine *engine, moe_error *error);
// After --preload has filled it, the cache may be taken back like any other.
void moe_room_end_preload(moe_engine *engine);
// The first ends the ledger's calls, before the engine is taken apart. The second frees the rooms,
// and comes last, since it hands all the engine's memory to the other models.
void moe_room_close(moe_engine *engine);
void moe_room_destroy(moe_engine *engine);

// Through which other threads reach the engine between steps. NULL before it stops.
void moe_room_set_scheduler(moe_engine *engine, struct moe_scheduler *scheduler);

// Before a step: the model is at work, and its cache may grow at the cost of idle ones.
void moe_room_note_use(moe_engine *engine);

// What the stage can count on of its room, less its state.
size_t moe_room_beside_state(moe_engine *engine, moe_tier tier);

// Memory is taken from the state heaps only between these two, and is not written before the
// second. Cached experts give way, this model's or another's.
void moe_room_begin_taking(moe_engine *engine);
void moe_room_end_taking(moe_engine *engine);
// After memory was given back to the heaps.
void moe_room_note_freed(moe_engine *engine);

// Frees the state of the other models' idle sessions. False if there is no other model.
bool moe_room_reclaim_elsewhere(moe_engine *engine);
