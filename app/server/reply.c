#include "reply.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "../platform.h"
#include "base/platform.h"
#include "log.h"
#include "logprobs.h"
#include "residency.h"
#include "submission.h"

// In seconds: how soon a hang-up is noticed, and the longest that a stream stays silent.
static const double WATCH_PERIOD = 0.02, KEEP_ALIVE_PERIOD = 1;

#define TELL(hook, ...)                                  \
    do {                                                 \
        if (self->request.stream && self->dialect->hook) \
            self->dialect->hook(__VA_ARGS__);            \
    } while (0)

static block *last_block(const reply *self) {
    return block_count(self) ? block_at(self, block_count(self) - 1) : NULL;
}

// A whole call is closed at once; anything else is closed by whatever follows it.
static void close_last_block(reply *self) {
    block *last = last_block(self);
    if (!last || last->closed)
        return;
    last->closed = true;
    TELL(close_block, self, last);
}

static block *open_block(reply *self, const moe_turn_delta *delta) {
    close_last_block(self);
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

static void add_to_block(reply *self, const moe_turn_delta *delta) {
    block *last = last_block(self);
    if (!last || last->closed || last->kind != delta->kind ||
        (delta->kind == MOE_DELTA_TOOL_CALL && last->call_index != delta->index))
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
}

static void take_delta(reply *self, const moe_turn_delta *delta) {
    line_limits *lines = &self->request.lines;
    if (lines->reached)
        return;
    moe_turn_delta piece = *delta;
    if (delta->kind == MOE_DELTA_CONTENT)
        piece.text_length = apply_line_limits(lines, delta->text, delta->text_length,
                                              moe_now() - self->first_token);
    if (lines->reached)
        moe_cancel(self->session);
    piece.kind = delta->kind == MOE_DELTA_ARGUMENTS ? MOE_DELTA_TOOL_CALL : delta->kind;
    bool ends_call = delta->kind == MOE_DELTA_TOOL_CALL;
    if (!ends_call || !self->dialect->streams_arguments)
        add_to_block(self, &piece);
    if (ends_call && !self->request.why->status) {
        last_block(self)->whole = true;
        close_last_block(self);
    }
}

bool reply_pad(reply *self, moe_delta_kind first) {
    const block *last = last_block(self);
    if (last && last->closed)
        return false;
    add_to_block(self, &(moe_turn_delta){last ? last->kind : first, "",
                                         .index = last ? last->call_index : 0});
    return true;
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
    if (self->request.lines.reached) // the engine has run ahead
        return;
    if (!self->generated_tokens++)
        self->first_token = moe_now();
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
    log_notes(result->stats);
    self->prefill_seconds = result->stats->prefill->seconds;
    if (self->request.only_prefill) {
        self->ending = ENDED_BY_LENGTH;
        return;
    }
    take_text(self, event);
    if (!moe_turn_end(self->turn, &error))
        refuse_as(self->request.why, &error);
    take_deltas(self);
    server *owner = self->request.exchange->server;
    owner->tallies.drafted += result->stats->drafted;
    owner->tallies.accepted += result->stats->accepted;
    bool cut = self->request.lines.reached;
    self->stop = STRING(cut ? NULL : result->stop);
    self->decode_seconds = result->stats->decode->seconds;
    self->ending = cut || same(result->finish_reason, "length") ? ENDED_BY_LENGTH
                   : self->calls                                ? ENDED_BY_CALLS
                   : result->stop                               ? ENDED_BY_STOP
                                                                : ENDED_BY_MODEL;
    if (!self->request.why->status)
        close_last_block(self);
}

// False if there was none in that time.
static bool take_event(reply *self, double seconds) {
    moe_error error;
    const moe_event *event = moe_next(self->session, seconds, &error);
    if (!event)
        return refuse_failed_run(self->request.exchange->model, &error, self->request.why);
    self->cached_tokens = event->cached_tokens;
    self->prefilled_tokens = event->prefilled_tokens;
    if (event->kind == MOE_EVENT_PROGRESS)
        TELL(progress, self);
    else if (event->kind == MOE_EVENT_TOKEN && !self->request.only_prefill)
        take_token(self, event);
    else if (event->kind == MOE_EVENT_END)
        take_end(self, event);
    return event->kind != MOE_EVENT_NONE;
}

// Cancels whatever still runs.
static void release(reply *self) {
    if (!self->turn)
        return;
    server *owner = self->request.exchange->server;
    owner->tallies.prompt_tokens += self->prefilled_tokens;
    owner->tallies.cached_tokens += self->cached_tokens;
    if (!self->ending || self->request.choices > 1) {
        moe_session_free(self->session);
        self->session = NULL;
    }
    moe_turn_free(self->turn);
    self->turn = NULL;
}

// Choices for one prompt start once the first has run it, and so find it in the prompt cache.
static void submit_choices(reply *first) {
    const reply *leader = first;
    for (reply *self = first; self && !self->request.why->status; self = self->next) {
        leader = self->request.choice % self->request.samples ? leader : self;
        if (!self->submitted && (self == leader || leader->generated_tokens || leader->done))
            reply_submit(self);
    }
}

static void finish(reply *self) {
    self->done = true;
    release(self);
}

// Takes an event of each choice that has one, after waiting up to `seconds` for the first's.
static bool advance(reply *first, double seconds) {
    exchange *asked = first->request.exchange;
    bool moved = false;
    if (peer_has_left(asked->socket))
        refuse(&asked->why, HUNG_UP, "the client hung up");
    submit_choices(first);
    for (reply *self = first; self && !asked->why.status; self = self->next) {
        if (self->done || !self->submitted)
            continue;
        moved |= take_event(self, seconds);
        seconds = 0;
        log_progress(self);
        if (self->ending && !asked->why.status) {
            finish(self);
            TELL(end, self);
        }
    }
    if (asked->why.status) {
        reply *self = first;
        for (reply *each = first; each; each = each->next)
            finish(each);
        TELL(end, self);
    }
    return moved;
}

bool reply_is_done(const reply *self) {
    while (self && self->done)
        self = self->next;
    return !self;
}

void reply_continue(reply *self) {
    double silent_since = moe_now();
    for (bool moved = true; !reply_is_done(self) && !self->out->length && !self->out->failed;) {
        moved = advance(self, moved ? 0 : WATCH_PERIOD);
        if (!self->out->length && moe_now() - silent_since >= KEEP_ALIVE_PERIOD)
            TELL(keep_alive, self);
    }
}

// Reads the request for the choice after `last`, or for the first.
static reply *add_choice(exchange *asked, reply *last) {
    reply *self = calloc(1, sizeof *self);
    uint32_t random[3];
    if (!self || getentropy(random, sizeof random) != 0) {
        free(self);
        refuse_for_memory(&asked->why);
        return NULL;
    }
    *(last ? &last->next : &asked->reply) = self;
    snprintf(self->id, sizeof self->id, "%08" PRIx32 "%08" PRIx32 "%08" PRIx32, random[0],
             random[1], random[2]);
    self->dialect = asked->route->dialect;
    self->out = &asked->out;
    self->created = time(NULL);
    self->start = self->last_delta = moe_now();
    request_init(&self->request, asked);
    self->request.choice = last ? last->request.choice + 1 : 0;
    if (!last || claim_to_prepare(asked, "", 0, false))
        self->dialect->read(&self->request);
    // Even for a reply that is not streamed, so that a call which breaks off reads the same.
    if (self->dialect->streams_arguments)
        set_member(self->request.chat, "stream_arguments", BOOLEAN(true));
    return self;
}

void reply_answer(exchange *asked) {
    reply *first = add_choice(asked, NULL);
    if (!first)
        return;
    if (first->request.only_load) {
        first->request.stream = false;
    } else {
        for (reply *self = first; self && reply_prepare(self);)
            self =
                self->request.choice + 1 < first->request.choices ? add_choice(asked, self) : NULL;
        submit_choices(first);
        if (!first->request.stream && !asked->why.status)
            reply_continue(first);
    }
    if (asked->why.status)
        return;
    if (first->request.stream)
        asked->content_type = first->dialect->stream_type;
    else
        write_json(first->out, first->dialect->whole(first));
    for (reply *self = first; self; self = self->next)
        TELL(begin, self);
}

void send_comment(reply *self) {
    moe_buffer_text(self->out, ": keep-alive\n\n");
}

static void clear_choice(reply *self) {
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

void reply_clear(reply *self) {
    for (; self; self = self->next)
        clear_choice(self);
}

void reply_free(reply *self) {
    for (reply *next; self; self = next) {
        next = self->next;
        moe_session_free(self->session);
        free(self);
    }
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
    snprintf(id, sizeof id, part ? "%s%s_%zu" : "%s%s", prefix, self->request.exchange->reply->id,
             part ? part->index : 0);
    return STRING(id);
}
