// From an exchange's body to its answer, within its share of the memory.
#include "exchange.h"

#include <math.h>

#include "../flag_names.h"
#include "base/numbers.h"
#include "base/platform.h"
#include "keep_alive.h"
#include "large_body.h"
#include "log.h"
#include "model_names.h"
#include "ollama_pull.h"
#include "reply.h"
#include "residency.h"
#include "submission.h"

// A request is heavy if it needs more than one part in so many.
enum { HEAVY_SHARE = 32 };
// A body up to this size is taken however many large ones are arriving.
enum { SMALL_BODY = 32 << 10 };

bool claim_memory(exchange *self, size_t wanted) {
    return capacity_claim(&self->server->capacity, &self->claimed, (claim){wanted, false},
                          &self->why);
}

bool claim_to_prepare(exchange *self, const char *json, size_t length, bool has_schema) {
    capacity *shared = &self->server->capacity;
    weight found = weigh_json(json, length, self->large);
    // Making a grammar comes after the prompt's work is freed. Only a --max-body below the least
    // default leaves it less than its worst case.
    size_t grammar = shared->memory / 8 * 5;
    grammar = grammar < MOE_MAX_GRAMMAR_BYTES ? grammar : MOE_MAX_GRAMMAR_BYTES;
    if (has_schema && found.preparing < found.prepared + grammar)
        found.preparing = found.prepared + grammar;
    if (found.preparing > self->weight.preparing)
        self->weight = found;
    if (!self->preparing && self->weight.preparing > shared->memory / HEAVY_SHARE) {
        pthread_mutex_lock(&shared->heavy_work);
        self->heavy = self->preparing = true;
    }
    return claim_memory(self, self->weight.preparing + self->kept);
}

static bool settle(exchange *self, size_t wanted) {
    if (self->heavy) // its many small blocks would stay resident
        moe_trim_heap();
    bool claimed = claim_memory(self, wanted);
    if (self->preparing)
        pthread_mutex_unlock(&self->server->capacity.heavy_work);
    self->preparing = false;
    return claimed;
}

bool claim_prepared(exchange *self, size_t kept) {
    self->kept += kept;
    return settle(self, self->weight.prepared + self->kept);
}

// Frees the request, and keeps only the share that the answer takes.
static void drop_request(exchange *self) {
    if (self->reply)
        reply_clear(self->reply);
    leave_queue(self);
    // Only a reply has a session, which needs its model for as long as the answer is being sent.
    if (self->model && !self->reply) {
        release_model(self->model);
        self->model = NULL;
    }
    json_object_put(self->body);
    self->body = NULL;
    moe_buffer_free(&self->received);
    repay_for_images(self);
    settle(self, moe_min(self->out.capacity, self->claimed.bytes));
}

bool check_length(exchange *self, size_t length) {
    size_t limit = self->server->settings->max_body;
    limit = length > limit ? largest_body(self->server) : limit;
    return length <= limit ||
           refuse(&self->why, MHD_HTTP_CONTENT_TOO_LARGE,
                  "the body is larger than the limit of %zu bytes; send less, or raise --max-body",
                  limit);
}

bool check_prompt_length(exchange *self, size_t tokens) {
    const moe_plan *plan = self->model->plan;
    if (!tokens)
        return invalid(&self->why, "the prompt is empty; give at least one token");
    if (tokens <= plan->context)
        return true;
    // Agents know this code and these words, and shorten their history.
    self->why.code = "context_length_exceeded";
    return invalid(&self->why, "prompt is too long: %zu tokens > %zu maximum; shorten it, or %s",
                   tokens, plan->context, WITH_FLAGS(plan->context_advice));
}

void exchange_receive(exchange *self, const char *data, size_t size) {
    size_t length = self->received.length + size;
    claim wanted = {2 * moe_min(length, self->server->settings->max_body), length > SMALL_BODY};
    if (!self->why.status && check_length(self, length) && borrow_for_upload(self, length) &&
        capacity_claim(&self->server->capacity, &self->claimed, wanted, &self->why))
        moe_buffer_append(&self->received, data, size);
    if (self->received.failed)
        refuse_for_memory(&self->why);
    if (self->why.status)
        drop_request(self);
}

static bool read_body(exchange *self) {
    if (claim_memory(self, self->claimed.bytes) && borrow_for_images(self) &&
        check_body(&self->received, &self->why) &&
        claim_to_prepare(self, self->received.data, self->received.length, false))
        self->body = parse_body(&self->received, &self->why);
    moe_buffer_free(&self->received);
    return self->body;
}

const char *requested_name(exchange *self) {
    const char *name = string_field(self->body, "model", &self->why);
    return (name && *name) || !is_ollama_route(self) ? name
                                                     : string_field(self->body, "name", &self->why);
}

// Other large requests are not held up while it waits, least of all those whose end it waits for.
static bool await_model(exchange *self, served_model *model, double keep_alive) {
    double start = moe_now();
    if (!claim_prepared(self, 0) || !acquire_model(model, keep_alive, self->socket, &self->why))
        return false;
    self->model = model;
    self->load_seconds = moe_now() - start;
    return claim_to_prepare(self, "", 0, false);
}

// False if the request has been refused, or has been answered without its model.
static bool take_model(exchange *self) {
    const char *name = requested_name(self);
    double keep_alive = is_ollama_route(self) ? read_keep_alive(self->body, &self->why) : NAN;
    served_model *model =
        self->why.status ? NULL : select_model(&self->server->models, name, &self->why);
    const dialect *api = self->route->dialect;
    if (!model || (keep_alive == 0 && api && api->unload && api->unload(self, model)))
        return false;
    log_other_name(self, name, model);
    if (!try_acquire_model(model, keep_alive))
        return await_model(self, model, keep_alive);
    self->model = model;
    return true;
}

static void work(exchange *self) {
    // Counted before the check, so that a drain either sees this request or is seen by it.
    self->unfinished = true;
    self->server->unfinished++;
    if (self->server->draining)
        refuse(&self->why, MHD_HTTP_SERVICE_UNAVAILABLE, "the server is shutting down");
    if (self->why.status || (same(self->route->method, "POST") && !read_body(self)))
        return;
    bool ready = !(self->route->dialect || self->route->needs_model) || take_model(self);
    if (ready && self->route->dialect)
        reply_answer(self);
    else if (ready)
        self->route->answer(self);
    if (self->out.failed)
        refuse_for_memory(&self->why);
}

bool exchange_answer(exchange *self) {
    values_start_afresh();
    if (!self->unread)
        work(self);
    if (values_failed() && self->why.status != HUNG_UP) { // any other complaint may stem from it
        self->why = (problem){0};
        refuse_for_memory(&self->why);
        values_start_afresh();
    }
    if (self->why.status) {
        moe_buffer_free(&self->out);
        write_json(&self->out, error_value(self));
    }
    bool streamed =
        !self->why.status && (self->download || (self->reply && self->reply->request.stream));
    if (!streamed)
        drop_request(self);
    return streamed;
}

void exchange_continue(exchange *self) {
    if (self->download)
        download_continue(self);
    else
        reply_continue(self->reply);
}

void exchange_clear(exchange *self) {
    moe_buffer_free(&self->out);
    drop_request(self);
    reply_free(self->reply);
    download_free(self->download);
    if (self->model)
        release_model(self->model);
    self->server->unfinished -= self->unfinished;
}
