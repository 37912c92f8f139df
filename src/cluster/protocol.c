#include "cluster/protocol.h"

#include <string.h>

void moe_order_init(moe_order *order, moe_order_kind kind, const moe_sequence *sequence) {
    memset(order, 0, sizeof *order);
    order->kind = kind;
    order->sequence = (uintptr_t)sequence;
    order->length = sequence ? sequence->length : 0;
}

bool moe_order_send(moe_ring *ring, const moe_order *order, const void *const *loads,
                    const moe_fault *trouble, const moe_ring_meanwhile *meanwhile,
                    moe_fault *fault) {
    bool sent = moe_ring_send(ring, order, sizeof *order, meanwhile, fault) &&
                (!order->failed || moe_ring_send(ring, trouble, sizeof *trouble, meanwhile, fault));
    for (size_t i = 0; sent && loads && i < MOE_ORDER_LOADS && order->load_bytes[i]; i++)
        sent = moe_ring_send(ring, loads[i], order->load_bytes[i], meanwhile, fault);
    return sent;
}

static bool receive(moe_ring *ring, void *to, size_t capacity, size_t expected, moe_fault *fault) {
    size_t count;
    return moe_ring_receive(ring, to, capacity, &count, fault) &&
           (count == expected ||
            moe_fail(fault, MOE_FAULT_NETWORK,
                     "rank %zu got %zu bytes where it expected %zu; run the same build of "
                     "moestream on every machine",
                     moe_ring_rank(ring), count, expected));
}

bool moe_order_receive(moe_ring *ring, moe_order *order, moe_fault *trouble, moe_fault *fault) {
    trouble->kind = MOE_FAULT_NONE;
    return receive(ring, order, sizeof *order, sizeof *order, fault) &&
           (!order->failed || receive(ring, trouble, sizeof *trouble, sizeof *trouble, fault));
}

bool moe_order_take(moe_ring *ring, const moe_order *order, size_t load, void *to, size_t capacity,
                    moe_fault *fault) {
    return !order->load_bytes[load] || receive(ring, to, capacity, order->load_bytes[load], fault);
}
