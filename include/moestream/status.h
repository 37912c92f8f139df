// Errors and progress: how a call says that it failed, and how long work reports to its caller.
// A program includes <moestream.h>, which includes this.
#ifndef MOESTREAM_STATUS_H
#define MOESTREAM_STATUS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    MOE_OK,
    MOE_ERROR_ARGUMENT,    // the call makes no sense
    MOE_ERROR_INPUT,       // a model, template or prompt is damaged or at odds with itself
    MOE_ERROR_UNSUPPORTED, // well-formed, but not something moestream runs
    MOE_ERROR_IO,
    MOE_ERROR_NETWORK,
    MOE_ERROR_MEMORY,
    MOE_ERROR_DEVICE,
    MOE_ERROR_CANCELLED,
} moe_status;

typedef struct {
    moe_status status;
    // One line: the file or value at fault, then the remedy. It names a setting by its field, as
    // in "lower moe_options.memory" or "use moe_options.device = cpu".
    char message[1024];
} moe_error;

// Hears how long work is going, and cancels it by returning false. `what` is "loading",
// "preloading", "prefill" (which counts tokens; the rest count bytes) or the name of a file or
// model. A total of 0 only asks whether to go on; `what` may then begin with "waiting", and say for
// what. Wherever one is taken, NULL will do.
typedef struct {
    bool (*report)(void *user, const char *what, uint64_t done, uint64_t total);
    void *user;
} moe_watcher;

#endif
