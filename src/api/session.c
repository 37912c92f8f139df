#include "api/session.h"

#include <math.h>
#include <stdlib.h>

moe_session *moe_session_new(moe_model *model, moe_error *error) {
    moe_error failure = {0};
    moe_session *session = calloc(1, sizeof *session);
    moe_sequence *sequence = calloc(1, sizeof *sequence);
    if (session && sequence && model->scheduler) {
        sequence->engine = model->engine;
        session->model = model;
        session->sequence = sequence;
        moe_conclude(&failure, error);
        return session;
    }
    if (!model->scheduler)
        moe_fail(&failure, MOE_ERROR_ARGUMENT,
                 "the model is not loaded; call moe_model_load first");
    moe_fail_memory(&failure);
    moe_conclude(&failure, error);
    free(sequence);
    free(session);
    return NULL;
}

void moe_cancel(moe_session *session) {
    if (session->reply)
        moe_scheduler_cancel(session->model->scheduler, session->reply);
}

void moe_session_settle(moe_session *session) {
    moe_scheduler *scheduler = session->model->scheduler;
    moe_cancel(session);
    moe_scheduler_lock(scheduler);
    while (session->reply && !session->reply->ending)
        moe_scheduler_await(scheduler, INFINITY);
    moe_scheduler_unlock(scheduler);
}

void moe_session_free(moe_session *session) {
    if (!session)
        return;
    moe_session_settle(session);
    moe_scheduler_release(session->model->scheduler, session->reply);
    moe_scheduler_discard(session->model->scheduler, session->sequence);
    moe_buffer_free(&session->event_text);
    free(session);
}

moe_cost moe_cost_of(moe_meter spent, size_t tokens) {
    double waiting = spent.expert_cache.wait_seconds + spent.times.streamed_wait;
    return (moe_cost){
        .tokens = tokens,
        .seconds = spent.clock,
        .io_wait = waiting,
        .disk_time = spent.disk_seconds,
        .expert_time = spent.times.experts,
        .head_time = spent.times.head,
        .layer_time = spent.times.all - waiting - spent.times.experts - spent.times.head,
        .bytes_read = spent.bytes_read,
        .expert_hits = spent.expert_cache.hits,
        .expert_misses = spent.expert_cache.misses,
        .vram_hits = spent.expert_cache.device_hits,
        .cpu_experts = spent.expert_cache.cpu_experts,
        .guesses = spent.expert_cache.prefetches,
        .good_guesses = spent.expert_cache.good_prefetches,
    };
}

const moe_stats *moe_session_stats(moe_session *session, size_t prompt, size_t cached,
                                   size_t generated, const moe_error *cache_note) {
    session->stats = (moe_stats){.prompt_tokens = prompt,
                                 .cached_tokens = cached,
                                 .generated_tokens = generated,
                                 .load = &session->model->load_cost,
                                 .prefill = &session->prefill,
                                 .decode = &session->decode,
                                 .peak_memory_bytes = moe_peak_memory(),
                                 .cache_note = moe_failed(cache_note) ? cache_note->message : NULL};
    moe_reader_take_note(session->model->engine->reader, &session->drive_note);
    session->stats.drive_note =
        moe_failed(&session->drive_note) ? session->drive_note.message : NULL;
    return &session->stats;
}
