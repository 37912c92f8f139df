#include "cluster/protocol.h"

#include <string.h>

void moe_message_init(moe_message *message, moe_message_kind kind, const moe_sequence *sequence) {
    memset(message, 0, sizeof *message);
    message->kind = kind;
    message->sequence = (uintptr_t)sequence;
    message->length = sequence ? sequence->length : 0;
}

bool moe_message_send(moe_ring *ring, const moe_message *message, const void *const *payloads,
                      const moe_error *trouble, const moe_ring_meanwhile *meanwhile,
                      moe_error *error) {
    bool sent =
        moe_ring_send(ring, message, sizeof *message, meanwhile, error) &&
        (!message->failed || moe_ring_send(ring, trouble, sizeof *trouble, meanwhile, error));
    for (size_t i = 0; sent && payloads && i < MOE_MESSAGE_PAYLOADS && message->payload_bytes[i];
         i++)
        sent = moe_ring_send(ring, payloads[i], message->payload_bytes[i], meanwhile, error);
    return sent;
}

static bool receive(moe_ring *ring, void *to, size_t capacity, size_t expected, moe_error *error) {
    size_t count;
    return moe_ring_receive(ring, to, capacity, &count, error) &&
           (count == expected ||
            moe_fail(error, MOE_ERROR_NETWORK,
                     "rank %zu got %zu bytes where it expected %zu; run the same build of "
                     "moestream on every machine",
                     moe_ring_rank(ring), count, expected));
}

bool moe_message_receive(moe_ring *ring, moe_message *message, moe_error *trouble,
                         moe_error *error) {
    trouble->status = MOE_OK;
    return receive(ring, message, sizeof *message, sizeof *message, error) &&
           (!message->failed || receive(ring, trouble, sizeof *trouble, sizeof *trouble, error));
}

bool moe_message_take(moe_ring *ring, const moe_message *message, size_t payload, void *to,
                      size_t capacity, moe_error *error) {
    return !message->payload_bytes[payload] ||
           receive(ring, to, capacity, message->payload_bytes[payload], error);
}
