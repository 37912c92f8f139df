// A model's speed beside the machine's ceilings.
#include <math.h>
#include <stdlib.h>

#include "api/handle.h"

static double bytes_a_token(const moe_cost *cost, const moe_demand *demand, size_t step_rows) {
    // The misses, not the bytes read: a wrong prefetch is no part of the job.
    double expert_bytes = demand->experts ? demand->expert_bytes / (double)demand->experts : 0;
    double streamed = demand->streamed_bytes * (double)moe_ceil_div(cost->tokens, step_rows);
    return ((double)cost->expert_misses * expert_bytes + streamed) /
           (double)moe_max(cost->tokens, 1);
}

// A disk's rate varies, and a ceiling is the best that was seen of it.
static double best_disk_rate(double probed, const moe_stats *stats) {
    const moe_cost *phases[] = {stats->prefill, stats->decode};
    for (size_t i = 0; i < MOE_COUNT(phases); i++)
        if (phases[i]->disk_time > 0)
            probed = fmax(probed, (double)phases[i]->bytes_read / phases[i]->disk_time);
    return probed;
}

static bool keep_going(void *user, int32_t token, const char *text, size_t length) {
    (void)token, (void)text, (void)length;
    const moe_watcher *watcher = user;
    return !watcher->report || watcher->report(watcher->user, "decode", 0, 0);
}

static const moe_stats *time_reply(moe_model *model, size_t prompt_tokens, size_t reply_tokens,
                                   moe_watcher watcher, moe_error *failure) {
    int32_t *prompt = calloc(prompt_tokens + 1, sizeof *prompt);
    if (!prompt) {
        moe_fail_memory(failure);
        return NULL;
    }
    // Varied tokens, and a sampled reply: a text that repeats itself would flatter the cache.
    const moe_architecture *shape = &model->bound->architecture;
    for (size_t i = 0; i < prompt_tokens; i++) {
        size_t token = ((i + 1) * 0x9E3779B97F4A7C15U >> 32) % shape->vocabulary;
        prompt[i] = (int32_t)(shape->has_image_token && token == shape->image_token ? 0 : token);
    }
    moe_sampling sampling = {sizeof sampling, .temperature = 1, .top_p = 1,
                             .repetition_penalty = 1};
    moe_request request = {.size = sizeof request,
                           .prompt = prompt,
                           .prompt_count = prompt_tokens,
                           .max_tokens = reply_tokens + 1,
                           .sampling = &sampling,
                           .ignore_eos = true,
                           .on_token = keep_going,
                           .user = &watcher,
                           .watcher = watcher};
    moe_error error;
    model->bench_session = moe_session_new(model, &error);
    const moe_completion *reply =
        model->bench_session ? moe_generate(model->bench_session, &request, &error) : NULL;
    free(prompt);
    if (!reply)
        moe_fail(failure, error.status, "%s", error.message);
    return reply ? reply->stats : NULL;
}

const moe_bench_result *moe_model_bench(moe_model *model, const moe_options *options,
                                        size_t prompt_tokens, size_t reply_tokens,
                                        const moe_watcher *watcher, moe_error *error) {
    moe_error failure = {0};
    moe_settings settings;
    moe_rates rates;
    const moe_stats *stats = NULL;
    bool ready = moe_settings_of(options, &settings, &failure);
    settings.prompt_tokens = prompt_tokens;
    // The ceilings are those of a token a step.
    if (ready && settings.draft == MOE_DRAFT_AUTO)
        settings.draft = MOE_DRAFT_OFF;
    if (ready && moe_plan_only(model, &settings, true, &rates, &failure) &&
        moe_load(model, &settings, watcher, &failure))
        stats = time_reply(model, prompt_tokens, reply_tokens,
                           watcher ? *watcher : (moe_watcher){0}, &failure);
    if (!moe_conclude(&failure, error) || !stats)
        return NULL;
    rates.disk = model->report.plan.disk_rate = best_disk_rate(rates.disk, stats);
    moe_demand demand = moe_model_demand(model->bound, &model->engine->plan);
    model->bench = (moe_bench_result){.plan = &model->report.plan, .stats = stats};
    if (!model->report.plan.vram && !model->report.plan.ranks) {
        model->bench.prefill_ceiling = moe_prefill_ceiling(
            &demand, &rates, bytes_a_token(stats->prefill, &demand, model->report.plan.chunk));
        model->bench.decode_ceiling =
            moe_decode_ceiling(&demand, &rates, bytes_a_token(stats->decode, &demand, 1));
    }
    return &model->bench;
}
