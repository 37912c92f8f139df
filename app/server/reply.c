#include "reply.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "../flag_names.h"
#include "../platform.h"
#include "base/numbers.h"
#include "base/platform.h"
#include "log.h"
#include "logprobs.h"

// In seconds: how soon a hang-up is noticed, and the longest that a stream stays silent.
static const double WATCH_PERIOD = 0.02, KEEP_ALIVE_PERIOD = 1;

// Its id in the request, the turn and the library's queue, and its text in the turn.
enum { MEMORY_PER_PROMPT_TOKEN = 20 };

#define TELL(hook, ...)                                  \
    do {                                                 \
        if (self->request.stream && self->dialect->hook) \
            self->dialect->hook(__VA_ARGS__);            \
    } while (0)

static block *last_block(const reply *self) {
    return block_count(self) ? block_at(self, block_count(self) - 1) : NULL;
}

// A call comes whole, so it is closed at once; text is closed by whatever follows it.
static void close_text(reply *self) {
    const block *last = last_block(self);
    if (last && last->kind != MOE_DELTA_TOOL_CALL)
        TELL(close_block, self, last);
}

static block *open_block(reply *self, const moe_turn_delta *delta) {
    close_text(self);
    block opened = {.kind = delta->kind, .index = block_count(self), .call_index = self->calls};
    moe_buffer_append(&self->blocks, &opened, sizeof opened);
    if (self->blocks.failed)
        return NULL;
    block *last = last_block(self);
    if (delta->kind == MOE_DELTA_TOOL_CALL) {
        last->id = STRING(delta->id);
        last->name = STRING(delta->name);
        self->calls++;
    }
    TELL(open_block, self, last);
    return last;
}

static void take_delta(reply *self, const moe_turn_delta *delta) {
    bool call = delta->kind == MOE_DELTA_TOOL_CALL;
    block *last = last_block(self);
    if (call || !last || last->kind != delta->kind)
        last = open_block(self, delta);
    if (last)
        moe_buffer_append(&last->text, delta->text, delta->text_length);
    if (!last || last->text.failed) {
        refuse_for_memory(self->request.why);
        return;
    }
    self->last_delta = moe_now();
    if (delta->kind == MOE_DELTA_REASONING)
        self->reasoning_tokens = self->generated_tokens;
    TELL(delta, self, last, string_of_bytes(delta->text, delta->text_length));
    if (call)
        TELL(close_block, self, last);
}

bool reply_pad(reply *self, moe_delta_kind first) {
    moe_delta_kind kind = last_block(self) ? last_block(self)->kind : first;
    if (kind != MOE_DELTA_TOOL_CALL)
        take_delta(self, &(moe_turn_delta){.kind = kind, .text = ""});
    return kind != MOE_DELTA_TOOL_CALL;
}

static void take_deltas(reply *self) {
    for (const moe_turn_delta *delta;
         !self->request.why->status && (delta = moe_turn_next(self->turn));)
        take_delta(self, delta);
}

static void take_text(reply *self, const moe_event *event) {
    moe_error error;
    if (!moe_turn_feed(self->turn, event->token, event->text, event->text_length, &error))
        refuse_as(self->request.why, &error);
    take_deltas(self);
}

static void take_token(reply *self, const moe_event *event) {
    exchange *asked = self->request.exchange;
    self->generated_tokens++;
    asked->server->tallies.generated_tokens++;
    moe_buffer_append(&self->request.ids, &event->token, sizeof event->token);
    if (self->request.logprobs)
        keep_scores(self, event);
    if (self->request.ids.failed || self->scores.failed)
        refuse_for_memory(&asked->why);
    else
        take_text(self, event);
}

static void take_end(reply *self, const moe_event *event) {
    const moe_completion *result = event->completion;
    moe_error error;
    if (self->request.only_prefill) {
        self->ending = ENDED_BY_MODEL;
        return;
    }
    take_text(self, event);
    if (!moe_turn_end(self->turn, &error))
        refuse_as(self->request.why, &error);
    take_deltas(self);
    server *owner = self->request.exchange->server;
    owner->tallies.drafted += result->stats->drafted;
    owner->tallies.accepted += result->stats->accepted;
    if (result->stats->cache_note) {
        snprintf(error.message, sizeof error.message, "%s", result->stats->cache_note);
        fprintf(stderr, "prompt cache: %s\n", name_flags(error.message));
    }
    self->stop = STRING(result->stop);
    self->prefill_seconds = result->stats->prefill->seconds;
    self->decode_seconds = result->stats->decode->seconds;
    self->ending = same(result->finish_reason, "length") ? ENDED_BY_LENGTH
                   : self->calls                         ? ENDED_BY_CALLS
                   : result->stop                        ? ENDED_BY_STOP
                                                         : ENDED_BY_MODEL;
    if (!self->request.why->status)
        close_text(self);
}

static void take_event(reply *self) {
    moe_error error;
    const moe_event *event = moe_next(self->session, WATCH_PERIOD, &error);
    if (!event) {
        refuse_as(self->request.why, &error);
        return;
    }
    self->cached_tokens = event->cached_tokens;
    self->prefilled_tokens = event->prefilled_tokens;
    if (event->kind == MOE_EVENT_PROGRESS)
        TELL(progress, self);
    else if (event->kind == MOE_EVENT_TOKEN && !self->request.only_prefill)
        take_token(self, event);
    else if (event->kind == MOE_EVENT_END)
        take_end(self, event);
}

static bool queue_has_room(const server *owner, problem *why) {
    const server_settings *settings = owner->settings;
    moe_error error;
    moe_activity *now = moe_model_activity(owner->model, &error);
    if (!now)
        return refuse_as(why, &error);
    if (now->running + now->waiting >= settings->parallel + settings->max_queue)
        refuse(why, MHD_HTTP_TOO_MANY_REQUESTS,
               "the queue is full, with %zu running and %zu waiting; try again, or raise "
               "--max-queue",
               now->running, now->waiting);
    moe_free(now);
    return !why->status;
}

// From here on the reply is generated whether or not its client reads.
static void start(reply *self) {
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
    if (queue_has_room(owner, asked->why) &&
        (!(self->session = moe_session_new(owner->model, &error)) ||
         !moe_start(self->session, &run, &error)))
        refuse_as(asked->why, &error);
    pthread_mutex_unlock(&owner->submitting);
    if (!asked->why->status)
        log_start(self);
}

// Cancels whatever still runs.
static void release(reply *self) {
    if (!self->turn)
        return;
    server *owner = self->request.exchange->server;
    owner->tallies.prompt_tokens += self->prefilled_tokens;
    owner->tallies.cached_tokens += self->cached_tokens;
    if (!self->ending) {
        moe_session_free(self->session);
        self->session = NULL;
    }
    moe_turn_free(self->turn);
    self->turn = NULL;
}

static void advance(reply *self) {
    exchange *asked = self->request.exchange;
    if (peer_has_left(asked->socket))
        refuse(&asked->why, HUNG_UP, "the client hung up");
    else
        take_event(self);
    log_progress(self);
    self->done = self->ending || asked->why.status;
    if (self->done) {
        release(self);
        TELL(end, self);
    }
}

void reply_continue(reply *self) {
    double silent_since = moe_now();
    while (!self->done && !self->out->length && !self->out->failed) {
        advance(self);
        if (!self->out->length && moe_now() - silent_since >= KEEP_ALIVE_PERIOD)
            TELL(keep_alive, self);
    }
}

// Only log-probabilities make a reply large. Without a stated length it ends where it must.
static bool check_size(const reply *self) {
    const request *asked = &self->request;
    const server *owner = asked->exchange->server;
    // The library counts a little more for each token, and allows one reply three quarters.
    size_t per_token = logprob_bytes(self) + 16 * asked->top_logprobs + 128;
    size_t most = server_reply_memory(owner->settings) / 3 * 2 / per_token;
    return !asked->logprobs ||
           moe_min(asked->max_tokens, owner->plan->context - self->prompt_tokens) <= most ||
           refuse(asked->why, MHD_HTTP_CONTENT_TOO_LARGE,
                  "a reply with these log-probabilities can have %zu tokens at most; ask for "
                  "fewer, stream it, or raise --max-body",
                  most);
}

// Whatever can be refused is refused here, while the status is still to be sent.
static bool admit(reply *self) {
    exchange *asked = self->request.exchange;
    size_t context = asked->server->plan->context;
    if (!(self->turn = request_turn(&self->request)))
        return false;
    self->prompt_tokens = request_id_count(&self->request);
    if (!self->prompt_tokens)
        return invalid(&asked->why, "the prompt is empty; give at least one token");
    if (self->prompt_tokens > context) {
        // Agents know this code and these words, and shorten their history.
        asked->why.code = "context_length_exceeded";
        char advice[256];
        snprintf(advice, sizeof advice, "%s", asked->server->plan->context_advice);
        return invalid(&asked->why,
                       "prompt is too long: %zu tokens > %zu maximum; shorten it, or %s",
                       self->prompt_tokens, context, name_flags(advice));
    }
    size_t kept =
        self->prompt_tokens * MEMORY_PER_PROMPT_TOKEN + moe_turn_grammar_bytes(self->turn);
    size_t ceiling = asked->server->settings->max_tokens, *limit = &self->request.max_tokens;
    if (ceiling && (!*limit || *limit > ceiling))
        *limit = ceiling;
    if (claim_prepared(asked, kept) && check_size(self))
        start(self);
    return !asked->why.status;
}

void reply_answer(exchange *asked) {
    reply *self = asked->reply = calloc(1, sizeof *self);
    uint32_t random[3];
    if (!self || getentropy(random, sizeof random) != 0) {
        free(self);
        asked->reply = NULL;
        refuse_for_memory(&asked->why);
        return;
    }
    snprintf(self->id, sizeof self->id, "%08" PRIx32 "%08" PRIx32 "%08" PRIx32, random[0],
             random[1], random[2]);
    self->dialect = asked->route->dialect;
    self->out = &asked->out;
    self->created = time(NULL);
    self->start = self->last_delta = moe_now();
    request_init(&self->request, asked);
    self->dialect->read(&self->request);
    if (self->request.only_load)
        self->request.stream = false;
    else if (!admit(self))
        return;
    else if (!self->request.stream)
        reply_continue(self);
    if (self->request.stream)
        asked->content_type = self->dialect->stream_type;
    else if (!asked->why.status)
        write_json(self->out, self->dialect->whole(self));
    TELL(begin, self);
}

void reply_clear(reply *self) {
    release(self);
    for (size_t i = 0; i < block_count(self); i++) {
        block *made = block_at(self, i);
        moe_buffer_free(&made->text);
        json_object_put(made->id);
        json_object_put(made->name);
    }
    moe_buffer_free(&self->blocks);
    moe_buffer_free(&self->scores);
    json_object_put(self->stop);
    self->stop = NULL;
    request_free(&self->request);
}

void reply_free(reply *self) {
    if (self)
        moe_session_free(self->session);
    free(self);
}

json_object *block_arguments(const block *self) {
    moe_buffer text = {0};
    moe_buffer_append(&text, self->text.data, self->text.length);
    return verbatim(&text);
}

json_object *joined_text(const reply *self, moe_delta_kind kind) {
    moe_buffer text = {0};
    for (size_t i = 0; i < block_count(self); i++)
        if (block_at(self, i)->kind == kind)
            moe_buffer_append(&text, block_at(self, i)->text.data, block_at(self, i)->text.length);
    self->out->failed |= text.failed;
    return text.data ? string_from(&text) : NULL;
}

json_object *reply_id(const reply *self, const char *prefix, const block *part) {
    char id[64];
    snprintf(id, sizeof id, part ? "%s%s_%zu" : "%s%s", prefix, self->id, part ? part->index : 0);
    return STRING(id);
}
