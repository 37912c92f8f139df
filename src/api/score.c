// Scoring a text.
#include "api/session.h"

// The caller's functions run outside the step's turn on the threads, since they may take long or
// use another model.
typedef struct {
    moe_score_request request;
    const moe_engine *engine;
} relay;

static bool relay_logits(void *context, size_t part, size_t position, float *logits,
                         moe_error *failure) {
    (void)part;
    const relay *to = context;
    const moe_score_request *request = &to->request;
    const moe_architecture *shape = &to->engine->model->architecture;
    bool had_turn = moe_pool_end_turn(to->engine->machine.pool);
    bool go_on = (!request->on_hidden ||
                  request->on_hidden(request->user, position, to->engine->hidden, shape->hidden)) &&
                 (!request->on_logits ||
                  request->on_logits(request->user, position, logits, shape->vocabulary));
    if (had_turn)
        moe_pool_take_turn(to->engine->machine.pool);
    return go_on || moe_fail(failure, MOE_ERROR_CANCELLED, "interrupted");
}

bool moe_report_between_turns(void *context, const char *what, uint64_t done, uint64_t total) {
    const moe_callers_watcher *to = context;
    const moe_watcher *watcher = to->watcher;
    bool had_turn = moe_pool_end_turn(to->engine->machine.pool);
    bool go_on = !watcher || !watcher->report || watcher->report(watcher->user, what, done, total);
    if (had_turn)
        moe_pool_take_turn(to->engine->machine.pool);
    return go_on;
}

const moe_score_result *moe_score(moe_session *session, const moe_score_request *request,
                                  moe_error *error) {
    moe_error failure = {0};
    relay to = {.engine = session->model->engine};
    moe_watcher progress = {moe_report_between_turns,
                            &(moe_callers_watcher){&to.request.watcher, to.engine}};
    moe_scores *scores = &session->scores;
    if (MOE_ACCEPT(&to.request, request, &failure) &&
        moe_require_lm_head(session->model, &failure)) {
        moe_session_settle(session);
        moe_scheduler_borrow(session->model->scheduler);
        if (moe_scheduler_make_room(session->model->scheduler, session->sequence, to.request.count,
                                    &failure))
            moe_score_tokens(
                session->sequence, to.request.ids, to.request.count,
                (moe_step_hooks){.sink = relay_logits, .context = &to, .progress = &progress},
                scores, &failure);
        moe_scheduler_return(session->model->scheduler);
    }
    if (!moe_conclude(&failure, error))
        return NULL;
    session->prefill = moe_cost_of(scores->cost, to.request.count - scores->cached_tokens);
    session->decode = (moe_cost){0};
    session->score = (moe_score_result){
        scores->perplexity, scores->logits_sha256, scores->hidden_sha256, scores->state_sha256,
        moe_session_stats(session, to.request.count, scores->cached_tokens, 0,
                          &scores->cache_note)};
    return &session->score;
}
