// A growing reply, handed over as events.
#include <math.h>

#include "api/session.h"

// How often moe_generate asks its watcher whether to go on, in seconds.
static const double WATCH_PERIOD = 0.05;

static void tell_text(moe_session *session, size_t end) {
    moe_buffer *text = &session->event_text;
    moe_buffer_truncate(text, 0);
    moe_buffer_append(text, session->reply->text.data + session->told_text,
                      end - session->told_text);
    session->told_text = end;
    session->event.text = text->data;
    session->event.text_length = text->length;
}

static void tell_token(moe_session *session) {
    const moe_reply *reply = session->reply;
    size_t index = session->told_tokens++, width = reply->request.alternatives;
    moe_event *event = &session->event;
    event->kind = MOE_EVENT_TOKEN;
    event->token = reply->tokens.ids[reply->request.prompt_count + index];
    event->logprob = reply->outputs[index].logprob;
    event->top_logprobs = session->alternatives;
    event->top_count = width;
    for (size_t i = 0; i < width; i++) {
        moe_likely likely = reply->alternatives[index * width + i];
        session->alternatives[i] = (moe_logprob){likely.token, likely.logprob};
    }
    tell_text(session, reply->outputs[index].text_end);
}

static void tell_end(moe_session *session) {
    static const char *const reasons[] = {[MOE_ENDED_BY_STOP] = "stop",
                                          [MOE_ENDED_BY_LENGTH] = "length",
                                          [MOE_ENDED_BY_CALLER] = "cancelled"};
    const moe_reply *reply = session->reply;
    size_t prompt = reply->request.prompt_count, generated = moe_reply_length(reply);
    session->prefill = moe_cost_of(reply->prefill, reply->prefilled - reply->cached_tokens);
    session->decode = moe_cost_of(reply->decode, generated ? generated - 1 : 0);
    session->completion = (moe_completion){
        .text = reply->text.data,
        .text_length = reply->text.length,
        .ids = reply->tokens.ids + prompt,
        .count = generated,
        .finish_reason = reasons[reply->ending],
        .stop = moe_text_stream_stop(reply->stream),
        .stats =
            moe_session_stats(session, prompt, reply->cached_tokens, generated, &reply->cache_note),
    };
    session->stats.drafted = reply->drafts.drafted;
    session->stats.encoded_images = reply->encoded_images;
    session->stats.image_seconds = reply->image_seconds;
    session->stats.accepted = reply->drafts.accepted;
    session->event.kind = MOE_EVENT_END;
    session->event.completion = &session->completion;
    tell_text(session, reply->text.length);
}

// With the lock. False if there is nothing new.
static bool tell_news(moe_session *session, moe_error *failure) {
    const moe_reply *reply = session->reply;
    session->event = (moe_event){.token = -1,
                                 .text = "",
                                 .prompt_tokens = reply->request.prompt_count,
                                 .cached_tokens = reply->cached_tokens,
                                 .prefilled_tokens = reply->prefilled};
    if (session->told_prefilled < reply->prefilled) {
        session->told_prefilled = reply->prefilled;
        session->event.kind = MOE_EVENT_PROGRESS;
    } else if (session->told_tokens < moe_reply_length(reply)) {
        tell_token(session);
    } else if (reply->ending == MOE_ENDED_BY_ERROR) {
        *failure = reply->error;
    } else if (reply->ending) {
        tell_end(session);
    } else {
        return false;
    }
    return true;
}

const moe_event *moe_next(moe_session *session, double timeout, moe_error *error) {
    moe_scheduler *scheduler = session->model->scheduler;
    moe_error failure = {0};
    double deadline = timeout < 0 ? INFINITY : moe_now() + timeout;
    if (session->reply) {
        moe_scheduler_lock(scheduler);
        while (!tell_news(session, &failure) && moe_scheduler_await(scheduler, deadline))
            continue;
        moe_scheduler_unlock(scheduler);
    } else {
        moe_fail(&failure, MOE_ERROR_ARGUMENT, "the session has no request; call moe_start first");
    }
    if (session->event_text.failed) {
        moe_buffer_free(&session->event_text);
        moe_fail_memory(&failure);
    }
    return moe_conclude(&failure, error) ? &session->event : NULL;
}

// False if the caller wants no more.
static bool pass_on(const moe_request *request, const moe_event *event) {
    const moe_watcher *watcher = &request->watcher;
    if (event->kind == MOE_EVENT_TOKEN || event->text_length)
        return !request->on_token ||
               request->on_token(request->user, event->token, event->text, event->text_length);
    size_t cached = event->cached_tokens;
    bool moved = event->kind == MOE_EVENT_PROGRESS;
    return !watcher->report ||
           watcher->report(watcher->user, "prefill", moved ? event->prefilled_tokens - cached : 0,
                           moved ? event->prompt_tokens - cached : 0);
}

// The engine may have run ahead; the result holds only what the caller has seen.
static const moe_completion *cut_short(moe_session *session, moe_error *error) {
    moe_session_settle(session);
    moe_reply *reply = session->reply;
    reply->tokens.count = reply->request.prompt_count + session->told_tokens;
    moe_buffer_truncate(&reply->text, session->told_text);
    reply->ending = MOE_ENDED_BY_CALLER;
    session->told_prefilled = reply->prefilled;
    const moe_event *end = moe_next(session, 0, error);
    return end ? end->completion : NULL;
}

const moe_completion *moe_generate(moe_session *session, const moe_request *request,
                                   moe_error *error) {
    if (!moe_start(session, request, error))
        return NULL;
    for (const moe_event *event; (event = moe_next(session, WATCH_PERIOD, error));) {
        bool wanted = pass_on(request, event);
        if (event->kind == MOE_EVENT_END)
            return event->completion;
        if (!wanted)
            return cut_short(session, error);
    }
    moe_session_settle(session);
    return NULL;
}
