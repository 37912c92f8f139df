// The leader: rank 0's side of a cluster. Once the ring has failed, every call fails with that
// error.
#pragma once

#include "cluster/protocol.h"
#include "runtime/step/pipeline.h"

typedef struct moe_leader moe_leader;

// Greets the other ranks, and makes engine->traits those of the whole cluster.
moe_leader *moe_leader_open(moe_engine *engine, moe_error *error);
// Stops the workers. Takes NULL.
void moe_leader_close(moe_leader *leader);

// A command that has no answer. `payload` may be NULL, here and below.
void moe_leader_tell(moe_leader *leader, const moe_message *message, const void *payload);
// Waits until the command has come back, in place; every microbatch lands meanwhile.
bool moe_leader_ask(moe_leader *leader, moe_message *message, const void *payload,
                    moe_error *error);

// Passes on a step that this rank has just run.
void moe_leader_step(moe_leader *leader, moe_microbatch *microbatch);
// Deals with the next thing that the last rank says.
void moe_leader_listen(moe_leader *leader);
bool moe_leader_idle(const moe_leader *leader);
// By the other ranks, on the steps that have landed.
const moe_meter *moe_leader_spent(const moe_leader *leader);

bool moe_leader_project(moe_leader *leader, const float *hidden, size_t first, size_t count,
                        const moe_step_hooks *hooks, moe_error *error);
bool moe_leader_visit(moe_leader *leader, const moe_sequence *sequence, moe_sink *sink,
                      void *context, moe_error *error);
