// Loading and running the wide model through the public header, for tests in tests/api.
#pragma once

#include "support/testing.h"

#include <string.h>

#include "base/numbers.h"
#include "moestream.h"
#include "support/wide_model.h"

// A sanitizer's own memory would count as the process's.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define skip_under_sanitizer() skip()
#else
#define skip_under_sanitizer() (void)0
#endif

typedef struct {
    char logits[65], state[65];
    uint64_t bytes_read;
} fingerprint;

static inline moe_model *open_wide(void) {
    moe_error error;
    moe_model *model = moe_model_open(wide_model(), MOE_FOR_RUNNING, NULL, &error);
    assert_no_error(&error);
    return model;
}

static inline moe_model *load_wide(moe_options options) {
    moe_model *model = open_wide();
    moe_error error;
    options.size = sizeof options;
    options.device = options.device ? options.device : "cpu";
    moe_model_load(model, &options, NULL, &error);
    assert_no_error(&error);
    return model;
}

// Enough of them select every expert.
static inline const int32_t *varied_ids(void) {
    static int32_t ids[4096];
    uint64_t seed = 7;
    for (size_t i = 0; !ids[MOE_COUNT(ids) - 1] && i < MOE_COUNT(ids); i++)
        ids[i] = (int32_t)(1 + random_bits(&seed) % (WIDE_VOCABULARY - 1));
    return ids;
}

static inline fingerprint score_in(moe_session *session, size_t count) {
    moe_error error;
    moe_score_request request = {sizeof request, varied_ids(), .count = count};
    const moe_score_result *result = moe_score(session, &request, &error);
    assert_no_error(&error);
    fingerprint found = {.bytes_read = result->stats->prefill->bytes_read};
    memcpy(found.logits, result->logits_sha256, sizeof found.logits);
    memcpy(found.state, result->state_sha256, sizeof found.state);
    return found;
}

static inline fingerprint score(moe_model *model, size_t count) {
    moe_session *session = moe_session_new(model, NULL);
    fingerprint found = score_in(session, count);
    moe_session_free(session);
    return found;
}

static inline void assert_same_bits(fingerprint a, fingerprint b) {
    assert_string_equal(a.logits, b.logits);
    assert_string_equal(a.state, b.state);
}

static inline size_t experts_held(moe_model *model, unsigned where) {
    moe_activity *activity = moe_model_activity(model, NULL);
    size_t count = 0;
    for (size_t key = 0; key < (size_t)WIDE_LAYERS * WIDE_EXPERTS; key++)
        count += (activity->experts[key] & where) != 0;
    moe_free(activity);
    return count;
}
