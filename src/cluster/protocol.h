// What the ranks of a cluster say to each other. Rank 0 leads: its orders go round the ring, and
// every other rank does its share of each and passes it on. So all ranks see the same orders in the
// same order, and none needs to know more than its own layers.
#pragma once

#include "cluster/ring.h"
#include "runtime/meter.h"
#include "speculative/mtp_feed.h"

typedef enum {
    // These end at the last rank.
    MOE_MESSAGE_STOP,
    MOE_MESSAGE_CLEAR,
    MOE_MESSAGE_RETRACT,
    MOE_MESSAGE_SAVE,
    MOE_MESSAGE_MTP_UPDATE, // loads: embeddings

    // These come back to rank 0, without their loads.
    MOE_MESSAGE_HELLO,
    MOE_MESSAGE_RESERVE,
    MOE_MESSAGE_RESTORE, // loads: tokens
    MOE_MESSAGE_STEP,    // loads: parts, tokens, flow
    MOE_MESSAGE_PROJECT, // loads: hidden states
    MOE_MESSAGE_DRAFT,   // loads: embeddings
    MOE_MESSAGE_VISIT,

    // Results for rank 0, which come ahead of their order.
    MOE_RESULT_CHOICE,
    MOE_RESULT_LOGITS, // loads: logits, perhaps a hidden state
    MOE_RESULT_STATE,  // loads: bytes
} moe_message_kind;

enum { MOE_MESSAGE_PAYLOADS = 3 };

typedef struct {
    moe_message_kind kind;
    bool failed;        // a fault follows, and later ranks only pass the order on
    bool flag;          // RESERVE: drafts too. SAVE: a checkpoint. STEP, PROJECT: hidden states too
    uintptr_t sequence; // its address on rank 0
    size_t length;      // of that sequence there; for PROJECT and LOGITS, a position
    size_t count;       // RESERVE: positions. RETRACT, PROJECT: rows. Results: the part
    size_t load_bytes[MOE_MESSAGE_PAYLOADS];
    union {
        moe_traits traits;
        moe_meter spent;
        struct {
            size_t least, most; // of the lengths restored
        };
        size_t kept;
        bool drafts_fit;
        moe_mtp_update mtp_update;
        moe_draft_request draft_request;
        moe_choice choice;
    };
} moe_message;

typedef struct {
    uintptr_t sequence;
    size_t length, count, outputs;
    bool chooses;
    moe_choosing choosing;
} moe_message_part;

// Zeroed to the last byte, since all of it is sent.
void moe_message_init(moe_message *message, moe_message_kind kind, const moe_sequence *sequence);

// `trouble` is sent along if the order has failed. `fault` is the ring's own failure.
bool moe_message_send(moe_ring *ring, const moe_message *message, const void *const *loads,
                      const moe_fault *trouble, const moe_ring_meanwhile *meanwhile,
                      moe_fault *fault);

// The loads must be taken next, in order.
bool moe_message_receive(moe_ring *ring, moe_message *message, moe_fault *trouble,
                         moe_fault *fault);
bool moe_message_take(moe_ring *ring, const moe_message *message, size_t load, void *to,
                      size_t capacity, moe_fault *fault);
