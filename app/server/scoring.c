#include "scoring.h"

#include <unistd.h>

#include "../platform.h"
#include "log.h"
#include "residency.h"

enum { RETRY_MICROSECONDS = 100000 };

static bool client_waits(void *asked, const char *what, uint64_t done, uint64_t total) {
    (void)what, (void)done, (void)total;
    return !peer_has_left(((exchange *)asked)->socket);
}

static bool replies_are_running(moe_model *model) {
    moe_activity *now = moe_model_activity(model, NULL);
    bool running = now && now->running;
    moe_free(now);
    return running;
}

// `crowded` says that replies were running when the try began.
static bool worth_retrying(exchange *asked, const moe_error *error, bool crowded) {
    if (peer_has_left(asked->socket))
        return refuse(&asked->why, HUNG_UP, "the client hung up");
    if (error->status != MOE_ERROR_MEMORY)
        return refuse_as(&asked->why, error);
    if (!crowded && !replies_are_running(asked->model->handle))
        return await_memory(asked->model) || refuse_failed_run(asked->model, error, &asked->why);
    usleep(RETRY_MICROSECONDS);
    return true;
}

bool score_for(exchange *asked, moe_session *session, moe_score_request *scoring) {
    scoring->watcher = (moe_watcher){client_waits, asked};
    for (moe_error error;;) {
        bool crowded = replies_are_running(asked->model->handle);
        const moe_score_result *result = moe_score(session, scoring, &error);
        if (result)
            log_notes(result->stats);
        if (result || !worth_retrying(asked, &error, crowded))
            return result;
    }
}

float *embed_for(exchange *asked, moe_session *session, const int32_t *ids, size_t count) {
    for (moe_error error;;) {
        bool crowded = replies_are_running(asked->model->handle);
        float *vector = moe_embed(session, ids, count, &(moe_watcher){client_waits, asked}, &error);
        if (vector || !worth_retrying(asked, &error, crowded))
            return vector;
    }
}
