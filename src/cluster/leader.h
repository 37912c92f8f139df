// Rank 0's side of a cluster. Once the ring has failed, every call fails with that fault.
#pragma once

#include "cluster/protocol.h"
#include "runtime/step/pipeline.h"

typedef struct moe_lead moe_lead;

// Greets the other ranks, and makes engine->traits those of the whole cluster.
moe_lead *moe_lead_open(moe_engine *engine, moe_fault *fault);
// Sends the other ranks home. Takes NULL.
void moe_lead_close(moe_lead *lead);

// An order that has no answer. `load` may be NULL, here and below.
void moe_lead_tell(moe_lead *lead, const moe_order *order, const void *load);
// Waits until the order has come back, in place; every flight lands meanwhile.
bool moe_lead_ask(moe_lead *lead, moe_order *order, const void *load, moe_fault *fault);

// Passes on a step that this rank has just run.
void moe_lead_step(moe_lead *lead, moe_flight *flight);
// Deals with the next thing that the last rank says.
void moe_lead_listen(moe_lead *lead);
bool moe_lead_idle(const moe_lead *lead);
// By the other ranks, on the steps that have landed.
const moe_meter *moe_lead_spent(const moe_lead *lead);

bool moe_lead_project(moe_lead *lead, const float *hidden, size_t first, size_t count,
                      const moe_step_hooks *hooks, moe_fault *fault);
bool moe_lead_visit(moe_lead *lead, const moe_sequence *sequence, moe_sink *sink, void *context,
                    moe_fault *fault);
