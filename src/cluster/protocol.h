// The cluster's wire protocol. Rank 0 is the leader: its commands go round the ring, and each
// worker does its share of each and passes it on. So all ranks see the same commands in the same
// order, and none needs to know more than its own layers.
#pragma once

#include "cluster/ring.h"
#include "runtime/meter.h"
#include "runtime/step/tiles.h"
#include "speculative/mtp_feed.h"

typedef enum {
    // These end at the last rank.
    MOE_MESSAGE_STOP,
    MOE_MESSAGE_CLEAR,
    MOE_MESSAGE_RETRACT,
    MOE_MESSAGE_SAVE,
    MOE_MESSAGE_SPAN_DROP,
    MOE_MESSAGE_MTP_UPDATE, // payloads: embeddings

    // These come back to rank 0, without their payloads.
    MOE_MESSAGE_HELLO,
    MOE_MESSAGE_RESERVE,
    MOE_MESSAGE_RESERVE_DRAFTS,
    MOE_MESSAGE_RESTORE, // payloads: tokens
    MOE_MESSAGE_STEP,    // payloads: parts, tokens, and hidden states unless it finishes a tile
    MOE_MESSAGE_PROJECT, // payloads: hidden states
    MOE_MESSAGE_DRAFT,   // payloads: embeddings
    MOE_MESSAGE_VISIT,
    // Layer-major prefill.
    MOE_MESSAGE_SPAN_QUERY,
    MOE_MESSAGE_SPAN_OPEN, // payloads: tokens
    MOE_MESSAGE_SPAN_TILE, // payloads: hidden states, after a rank's last layer

    // Results for rank 0, which come ahead of their command.
    MOE_RESULT_CHOICE,
    MOE_RESULT_LOGITS, // payloads: logits, perhaps a hidden state
    MOE_RESULT_STATE,  // payloads: bytes
} moe_message_kind;

enum { MOE_MESSAGE_PAYLOADS = 3 };

typedef struct {
    moe_message_kind kind;
    bool failed;        // an error follows, and later ranks only pass the command on
    uintptr_t sequence; // its address on rank 0
    size_t length;      // of that sequence there
    size_t payload_bytes[MOE_MESSAGE_PAYLOADS];
    // One member for each kind that has more to say.
    union {
        moe_traits hello;
        struct {
            size_t positions;
            bool drafts_fit; // RESERVE_DRAFTS: on every rank so far
        } reserve;
        struct {
            size_t rows, kept;
        } retract;
        struct {
            bool checkpoint;
        } save;
        struct {
            size_t least, most; // of the lengths restored
        } restore;
        struct {
            bool hidden; // final hidden states are wanted beside the logits
            moe_meter spent;
        } step;
        struct {
            bool hidden;
            size_t position, rows;
        } project;
        moe_prefill_query span_query;
        moe_prefill_shape span_shape;
        moe_tile_run span_tile;
        moe_mtp_update mtp_update;
        moe_draft_request draft_request;
        struct {
            size_t part, position;
            moe_choice choice;
        } result;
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

// `trouble` is sent along if the command has failed. `error` is the ring's own failure.
bool moe_message_send(moe_ring *ring, const moe_message *message, const void *const *payloads,
                      const moe_error *trouble, const moe_ring_meanwhile *meanwhile,
                      moe_error *error);

// The payloads must be taken next, in order.
bool moe_message_receive(moe_ring *ring, moe_message *message, moe_error *trouble,
                         moe_error *error);
bool moe_message_take(moe_ring *ring, const moe_message *message, size_t payload, void *to,
                      size_t capacity, moe_error *error);
