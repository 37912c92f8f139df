// The little of MPI that a ring needs. It lives in a module that is loaded on demand, so that a
// program neither needs MPI nor pays for it until it joins a cluster.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define MOE_TRANSPORT_SYMBOL "moe_mpi_transport"

// Room for any MPI's request, which is a pointer or an int.
typedef union {
    void *pointer;
    int number;
} moe_transport_request;

// Only `start` and `finish` wait, and one thread calls both. The others may come from any thread,
// one at a time. Each returns 0, or a code for `explain`.
typedef struct {
    const char *version;                 // of moestream
    bool (*bound_unasked)(size_t cores); // to so few, by the launcher
    int (*start)(size_t *rank, size_t *size);
    int (*finish)(void);
    int (*send)(size_t rank, int tag, const void *bytes, size_t count,
                moe_transport_request *transfer);
    int (*receive)(size_t rank, int tag, void *bytes, size_t count,
                   moe_transport_request *transfer);
    // A transfer that is done stays so.
    int (*test)(moe_transport_request *transfer, bool *done);
    int (*cancel)(moe_transport_request *transfer);
    const char *(*explain)(int code);
} moe_transport;

// The module stays loaded: MPI cannot be taken out of a process.
const moe_transport *moe_transport_load(moe_error *error);
