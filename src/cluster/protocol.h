// What the ranks of a cluster say to each other. Rank 0 leads: its orders go round the ring, and
// every other rank does its share of each and passes it on. So all ranks see the same orders in the
// same order, and none needs to know more than its own layers.
#pragma once

#include "cluster/ring.h"
#include "runtime/meter.h"
#include "speculative/mtp_feed.h"

typedef enum {
    // These end at the last rank.
    MOE_ORDER_STOP,
    MOE_ORDER_CLEAR,
    MOE_ORDER_RETRACT,
    MOE_ORDER_SAVE,
    MOE_ORDER_TEACH, // loads: embeddings

    // These come back to rank 0, without their loads.
    MOE_ORDER_HELLO,
    MOE_ORDER_RESERVE,
    MOE_ORDER_RESTORE, // loads: tokens
    MOE_ORDER_STEP,    // loads: parts, tokens, flow
    MOE_ORDER_PROJECT, // loads: hidden states
    MOE_ORDER_ASK,     // loads: embeddings
    MOE_ORDER_VISIT,

    // Results for rank 0, which come ahead of their order.
    MOE_RESULT_CHOICE,
    MOE_RESULT_LOGITS, // loads: logits, perhaps a hidden state
    MOE_RESULT_STATE,  // loads: bytes
} moe_order_kind;

enum { MOE_ORDER_LOADS = 3 };

typedef struct {
    moe_order_kind kind;
    bool failed;        // a fault follows, and later ranks only pass the order on
    bool flag;          // RESERVE: drafts too. SAVE: a checkpoint. STEP, PROJECT: hidden states too
    uintptr_t sequence; // its address on rank 0
    size_t length;      // of that sequence there; for PROJECT and LOGITS, a position
    size_t count;       // RESERVE: positions. RETRACT, PROJECT: rows. Results: the part
    size_t load_bytes[MOE_ORDER_LOADS];
    union {
        moe_traits traits;
        moe_meter spent;
        struct {
            size_t least, most; // of the lengths restored
        };
        size_t kept;
        bool drafts_fit;
        moe_lesson lesson;
        moe_question question;
        moe_choice choice;
    };
} moe_order;

typedef struct {
    uintptr_t sequence;
    size_t length, count, outputs;
    bool chooses;
    moe_choosing choosing;
} moe_order_part;

// Zeroed to the last byte, since all of it is sent.
void moe_order_init(moe_order *order, moe_order_kind kind, const moe_sequence *sequence);

// `trouble` is sent along if the order has failed. `fault` is the ring's own failure.
bool moe_order_send(moe_ring *ring, const moe_order *order, const void *const *loads,
                    const moe_fault *trouble, const moe_ring_meanwhile *meanwhile,
                    moe_fault *fault);

// The loads must be taken next, in order.
bool moe_order_receive(moe_ring *ring, moe_order *order, moe_fault *trouble, moe_fault *fault);
bool moe_order_take(moe_ring *ring, const moe_order *order, size_t load, void *to, size_t capacity,
                    moe_fault *fault);
