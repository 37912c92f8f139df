// Planning and loading, and the report of either.
#include <stdlib.h>
#include <string.h>

#include "api/cluster.h"
#include "api/norm_trial.h"
#include "api/vision.h"
#include "cluster/split.h"
#include "grammar/matcher.h"
#include "pack/advice.h"

// What a tokenizer that is still on the hub will take, for each token of the vocabulary.
enum { TOKENIZER_BYTES_PER_TOKEN = 100 };

static moe_memory_use describe_stage(const moe_stage_plan *stage, const char *processor) {
    return (moe_memory_use){
        .processor = processor,
        .first_layer = stage->layers.first,
        .layers = stage->layers.end - stage->layers.first,
        .budget = stage->budget,
        .least = stage->least,
        .process = stage->overhead,
        .weights = stage->weights,
        .scratch = stage->scratch + stage->workspace,
        .cache = stage->room,
        .cached_experts = moe_slots_count(&stage->slots).slots,
        .state_per_token = stage->state.page / MOE_PAGE_POSITIONS,
        .state_fixed = 2 * stage->state.recurrent,
        .draft_head = stage->has_head,
        .head_experts = stage->slots.head_layers * stage->slots.head_experts,
    };
}

static void describe(moe_model *model, const moe_memory_plan *memory, const moe_machine *machine) {
    moe_memory_report *report = &model->report.memory;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++) {
        if (!machine->backend[tier])
            continue;
        memcpy(report->processor[tier], machine->backend[tier]->name, sizeof report->processor[0]);
        report->use[tier] = describe_stage(&memory->stage[tier], report->processor[tier]);
    }
    moe_demand demand = moe_model_demand(model->bound, memory);
    moe_plan *plan = &model->report.plan;
    plan->ranks = plan->hop_bytes = 0;
    plan->family = model->bound->family->model_type;
    plan->layers = model->bound->architecture.layers;
    plan->vocabulary = model->bound->architecture.vocabulary;
    plan->hidden = model->bound->architecture.hidden;
    report->use[MOE_TIER_DEVICE].shared = memory->shares_memory;
    report->use[MOE_TIER_HOST].prompt_cache = memory->prompt_cache_ram;
    report->use[MOE_TIER_HOST].process -= memory->prompt_cache_ram;
    plan->experts = demand.experts;
    plan->expert_bytes = (size_t)demand.expert_bytes;
    const moe_layer_range *streamed = &memory->stage[MOE_TIER_HOST].streamed;
    plan->streamed_layers = streamed->end - streamed->first;
    plan->streamed_bytes = (size_t)demand.streamed_bytes;
    plan->context = memory->context;
    plan->trained_context = memory->trained_context;
    plan->yarn_base = model->bound->yarn_base;
    plan->device_note = *memory->device_note ? memory->device_note : NULL;
    plan->context_advice = moe_context_advice(memory);
    moe_report_norms(model);
    plan->chunk = memory->chunk;
    plan->threads = moe_pool_threads(machine->pool);
    plan->ram = &report->use[MOE_TIER_HOST];
    plan->vram = machine->backend[MOE_TIER_DEVICE] ? &report->use[MOE_TIER_DEVICE] : NULL;
}

// The tokenizer is read first, so that the budget counts it.
static bool prepare(moe_model *model, moe_purpose purpose, moe_error *failure) {
    if (model->purpose < purpose)
        return moe_fail(failure, MOE_ERROR_ARGUMENT, "the model was not opened for %s",
                        purpose == MOE_FOR_RUNNING ? "running" : "planning");
    if (model->engine)
        return moe_fail(failure, MOE_ERROR_ARGUMENT, "the model is loaded already");
    if (model->path)
        moe_read_text_files(model);
    return true;
}

// The other ranks wait for this one, so they are told if it fails.
static bool conclude_with_ranks(moe_model *model, moe_ring *ring, moe_error *failure) {
    if (ring && (moe_failed(failure) || !moe_gather_shares(model, ring, failure)))
        moe_ring_abandon(ring, failure);
    return !moe_failed(failure);
}

static void advise_packing(const moe_bound_model *bound, const moe_memory_plan *memory,
                           moe_plan *plan) {
    if (moe_model_is_part(bound))
        return;
    plan->routed_bytes = (size_t)moe_model_demand(bound, memory).routed_bytes;
    moe_pack_advice advice = moe_advise_packing(bound, plan->streamed_bytes, plan->routed_bytes);
    plan->dense_bytes = advice.dense_bytes;
    plan->pack_bits = advice.bits;
    plan->packed_dense_bytes = advice.packed_dense_bytes;
}

// Returns the budget that a refusal names, or 0.
static size_t plan_layers(moe_model *model, const moe_settings *settings, bool thorough,
                          moe_rates *rates, moe_error *failure) {
    moe_memory_plan *memory = calloc(1, sizeof *memory);
    if (!memory) {
        moe_fail_memory(failure);
        return 0;
    }
    size_t unloaded =
        model->path ? 0 : model->bound->architecture.vocabulary * TOKENIZER_BYTES_PER_TOKEN;
    moe_machine machine;
    moe_forecasts *forecasts = &model->report.forecasts;
    const moe_forecast *first = forecasts->contexts;
    if (moe_machine_open(&machine, settings, failure) &&
        moe_plan_memory(memory, model->bound, &machine, settings, unloaded, failure) &&
        moe_forecast_speed(model->bound, memory, &machine, settings, thorough, forecasts,
                           failure)) {
        *rates = forecasts->rates;
        model->report.plan = (moe_plan){
            .disk_rate = rates->disk,
            .memory_rate = rates->memory,
            .int8_rate = rates->multiply_adds,
            .hit_rate = first->hit_rate,
            .decode_tok_s = first->decode_tok_s,
            .prefill_tok_s = forecasts->count ? (double)first->tokens / first->first_token_s : 0,
            .forecasts = forecasts->contexts,
            .forecast_count = forecasts->count};
        describe(model, memory, &machine);
        advise_packing(model->bound, memory, &model->report.plan);
    }
    moe_machine_close(&machine);
    size_t wanted = memory->wanted;
    free(memory);
    return wanted;
}

// Plans every range as if this machine were to take it. The first comes last, and stays.
// Of ranges that do not fit, the one that needs most is refused.
static void plan_split(moe_model *model, const moe_settings *settings, moe_rates *rates,
                       moe_error *failure) {
    size_t count;
    moe_layer_range *ranges =
        moe_split_parse(settings->split, model->bound->architecture.layers, &count, failure);
    moe_share_report *shares = ranges ? calloc(count, sizeof *shares) : NULL;
    if (!shares)
        moe_fail_memory(failure);
    for (size_t rank = shares ? count : 0, most = 0; rank-- && most < SIZE_MAX;) {
        moe_error own = {0};
        size_t wanted = moe_rebind(model, ranges[rank], &own)
                            ? plan_layers(model, settings, false, rates, &own)
                            : 0;
        if (!moe_failed(&own)) {
            shares[rank] = moe_share_of(model);
        } else if (!wanted || wanted > most) {
            most = wanted ? wanted : SIZE_MAX;
            *failure = own;
        }
    }
    if (moe_failed(failure))
        free(shares);
    else
        moe_report_shares(model, shares, count);
    free(ranges);
}

bool moe_plan_only(moe_model *model, const moe_settings *settings, bool thorough, moe_rates *rates,
                   moe_error *failure) {
    if (!prepare(model, MOE_FOR_PLANNING, failure))
        return false;
    // A plan may be for a larger machine, and then calls its reading a guess.
    moe_settle_norms(model, settings, NULL, &(moe_error){0});
    if (moe_take_layers(model, settings, thorough ? MOE_JOB_MEASURE : MOE_JOB_PLAN, failure)) {
        if (settings->split && !settings->ring && !thorough)
            plan_split(model, settings, rates, failure);
        else
            plan_layers(model, settings, thorough, rates, failure);
    }
    return conclude_with_ranks(model, settings->ring, failure);
}

// Some models hash what their tokens spell, and so need the tokenizer even for bare ids.
static bool hand_over_tokenizer(const moe_model *model, moe_error *failure) {
    for (size_t layer = 0; layer < model->bound->architecture.layers; layer++) {
        const moe_lookup *lookup = &model->bound->lookups[layer];
        if (!lookup->use_tokenizer)
            continue;
        if (!model->tokenizer)
            moe_fail(failure, model->tokenizer_error.status,
                     "it cannot run without its tokenizer: %s", model->tokenizer_error.message);
        if (!model->tokenizer ||
            !lookup->use_tokenizer(lookup->context, model->tokenizer, failure)) {
            moe_error_prefix(failure, "%s", model->checkpoint->name);
            return false;
        }
    }
    return true;
}

bool moe_load(moe_model *model, const moe_settings *settings, const moe_watcher *watcher,
              moe_error *failure) {
    double start = moe_now();
    if (!prepare(model, MOE_FOR_RUNNING, failure))
        return false;
    bool started = moe_settle_norms(model, settings, watcher, failure) &&
                   moe_take_layers(model, settings, MOE_JOB_LOAD, failure) &&
                   hand_over_tokenizer(model, failure) &&
                   (model->engine = moe_engine_start(model->bound, settings, watcher, failure));
    if (started) {
        moe_note_image_token(model);
        describe(model, &model->engine->plan, &model->engine->machine);
    }
    if (!conclude_with_ranks(model, settings->ring, failure) || !started ||
        (!model->follows && !(model->scheduler = moe_scheduler_start(model->engine, failure)))) {
        moe_engine_stop(model->engine);
        model->engine = NULL;
        return false;
    }
    model->text_memory = settings->reserve;
    if (!settings->sequences && !settings->prompt_tokens)
        model->text_memory += model->engine->plan.context * MOE_PROMPT_BYTES_PER_POSITION;
    model->report.plan.io = moe_reader_method(model->engine->reader);
    model->load_cost = (moe_cost){.seconds = moe_now() - start,
                                  .bytes_read = moe_reader_bytes(model->engine->reader)};
    return true;
}

const moe_plan *moe_model_plan(moe_model *model, const moe_options *options, moe_error *error) {
    moe_error failure = {0};
    moe_settings settings;
    moe_rates rates;
    bool understood = moe_settings_of(options, &settings, &failure);
    settings.hypothetical = true;
    if (understood)
        moe_plan_only(model, &settings, false, &rates, &failure);
    return moe_conclude(&failure, error) ? &model->report.plan : NULL;
}

const moe_plan *moe_model_load(moe_model *model, const moe_options *options,
                               const moe_watcher *watcher, moe_error *error) {
    moe_error failure = {0};
    moe_settings settings;
    if (moe_settings_of(options, &settings, &failure)) {
        // A turn with a grammar is waiting. With `parallel`, the plan counts matchers in any case.
        settings.reserve += model->token_trie && !settings.sequences ? MOE_MATCHER_BYTES : 0;
        if (moe_load(model, &settings, watcher, &failure) && options)
            moe_scheduler_limit_replies(model->scheduler, options->reply_memory);
    }
    return moe_conclude(&failure, error) ? &model->report.plan : NULL;
}

void moe_model_unload(moe_model *model) {
    if (!model || !model->engine)
        return;
    moe_session_free(model->bench_session);
    moe_scheduler_stop(model->scheduler);
    moe_engine_stop(model->engine);
    model->bench_session = NULL;
    model->scheduler = NULL;
    model->engine = NULL;
    model->text_memory = 0;
    moe_trim_heap();
}
