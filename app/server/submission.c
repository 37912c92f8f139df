#include "submission.h"

#include "base/numbers.h"
#include "log.h"
#include "logprobs.h"

// Its id in the request, the turn and the library's queue, and its text in the turn.
enum { MEMORY_PER_PROMPT_TOKEN = 20 };
// In the library, beside what is counted by the token.
enum { MEMORY_PER_CHOICE = 32 << 10 };

// About what the library counts, for text of the usual four bytes to a token.
static size_t bytes_per_token(const reply *self) {
    return logprob_bytes(self) + 16 * self->request.top_logprobs + 128;
}

// Only log-probabilities make a reply large, so only they are refused. Any other ends where it
// must.
static bool limit_length(reply *self) {
    request *asked = &self->request;
    const server *owner = asked->exchange->server;
    size_t ceiling = owner->settings->max_tokens, *limit = &asked->max_tokens;
    if (ceiling && (!*limit || *limit > ceiling))
        *limit = ceiling;
    // The library allows one reply three quarters. Several wait for each other once they have
    // ended, so they are held in the request's own memory.
    size_t memory = asked->choices > 1 ? owner->capacity.memory / 4 / asked->choices
                                       : server_reply_memory(owner->settings) / 3 * 2;
    size_t most = moe_max(memory / bytes_per_token(self), 1);
    size_t room = moe_max(asked->exchange->model->plan->context - self->prompt_tokens, 1);
    if (asked->logprobs && moe_min(*limit, room) > most)
        return refuse(asked->why, MHD_HTTP_CONTENT_TOO_LARGE,
                      "a reply with these log-probabilities can have %zu tokens at most; ask for "
                      "fewer, stream it, or raise --max-body",
                      most);
    if (asked->choices > 1)
        *limit = moe_min(*limit ? *limit : room, most);
    return true;
}

static size_t kept_bytes(const reply *self) {
    const request *asked = &self->request;
    size_t per_prompt_token = MEMORY_PER_PROMPT_TOKEN + (asked->echo ? bytes_per_token(self) : 0);
    size_t bytes = self->prompt_tokens * per_prompt_token + moe_turn_grammar_bytes(self->turn);
    return asked->choices > 1
               ? bytes + MEMORY_PER_CHOICE + asked->max_tokens * bytes_per_token(self)
               : bytes;
}

bool reply_prepare(reply *self) {
    exchange *asked = self->request.exchange;
    if (!(self->turn = request_turn(&self->request)))
        return false;
    self->prompt_tokens = request_id_count(&self->request);
    if (!check_prompt_length(asked, self->prompt_tokens) || !limit_length(self) ||
        !claim_prepared(asked, kept_bytes(self)))
        return false;
    moe_error error;
    if (!(self->session = moe_session_new(asked->model->handle, &error)))
        return refuse_as(&asked->why, &error);
    return !self->request.echo || !self->request.logprobs ||
           (join_queue(asked) && score_prompt(self));
}

// Each model has its own, so that a crowd at one does not turn away the others' requests.
static bool queue_has_room(exchange *asked) {
    const server_settings *settings = asked->server->settings;
    moe_error error;
    moe_activity *now = moe_model_activity(asked->model->handle, &error);
    if (!now)
        return refuse_as(&asked->why, &error);
    size_t running = now->running + asked->model->scoring;
    if (running + now->waiting >= settings->parallel + settings->max_queue)
        refuse(&asked->why, MHD_HTTP_TOO_MANY_REQUESTS,
               "the queue is full, with %zu running and %zu waiting; try again, or raise "
               "--max-queue",
               running, now->waiting);
    moe_free(now);
    return !asked->why.status;
}

bool join_queue(exchange *asked) {
    pthread_mutex_lock(&asked->server->submitting);
    if (!asked->scoring && (asked->scoring = queue_has_room(asked)))
        asked->model->scoring++;
    pthread_mutex_unlock(&asked->server->submitting);
    return asked->scoring;
}

void leave_queue(exchange *asked) {
    if (asked->scoring)
        asked->model->scoring--;
    asked->scoring = false;
}

void reply_submit(reply *self) {
    const request *asked = &self->request;
    server *owner = asked->exchange->server;
    moe_request run = {.size = sizeof run,
                       .prompt = (const void *)asked->ids.data,
                       .prompt_count = self->prompt_tokens,
                       .max_tokens = asked->only_prefill ? 1 : asked->max_tokens,
                       .sampling = &asked->sampling,
                       .stop = asked->stops,
                       .stop_count = asked->stop_count,
                       .ignore_eos = asked->ignore_eos,
                       .skip_special_tokens = asked->skip_special_tokens,
                       .logprobs = asked->logprobs,
                       .top_logprobs = asked->top_logprobs,
                       .turn = self->turn,
                       .stop_tokens = (const void *)asked->stop_tokens.data,
                       .stop_token_count = asked->stop_tokens.length / sizeof(int32_t),
                       .bias_tokens = (const void *)asked->bias_tokens.data,
                       .biases = (const void *)asked->biases.data,
                       .bias_count = asked->biases.length / sizeof(float),
                       .kept_per_token = logprob_bytes(self)};
    moe_error error;
    pthread_mutex_lock(&owner->submitting);
    if ((asked->choice || asked->exchange->scoring || queue_has_room(asked->exchange)) &&
        !moe_start(self->session, &run, &error))
        refuse_as(asked->why, &error);
    leave_queue(asked->exchange);
    pthread_mutex_unlock(&owner->submitting);
    self->submitted = true;
    if (!asked->why->status)
        log_start(self);
}
