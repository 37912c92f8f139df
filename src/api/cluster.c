#include "api/cluster.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cluster/handshake.h"
#include "cluster/split.h"
#include "cluster/worker.h"
#include "models/range.h"
#include "pack/pack.h"
#include "pack/pulled.h"

static const double PATIENCE = 30, LEAST_PATIENCE = 1;

static void tell_of_loss(void *user, const moe_error *failure, bool speaker) {
    const moe_cluster_options *options = user;
    if (options->on_lost)
        options->on_lost(options->user, failure, speaker);
}

moe_cluster *moe_cluster_join(const moe_cluster_options *options, moe_error *error) {
    moe_error failure = {0};
    moe_cluster *cluster = calloc(1, sizeof *cluster);
    if (cluster ? MOE_ACCEPT(&cluster->options, options, &failure) : moe_fail_memory(&failure)) {
        double patience = cluster->options.timeout ? cluster->options.timeout : PATIENCE;
        if (patience >= LEAST_PATIENCE)
            cluster->ring = moe_ring_join(
                &(moe_ring_options){patience, tell_of_loss, &cluster->options}, &failure);
        else
            moe_fail(&failure, MOE_ERROR_ARGUMENT, "a cluster's timeout must be a second or more");
    }
    if (moe_conclude(&failure, error))
        return cluster;
    free(cluster);
    return NULL;
}

void moe_cluster_leave(moe_cluster *cluster) {
    if (cluster)
        moe_ring_leave(cluster->ring);
    free(cluster);
}

size_t moe_cluster_rank(const moe_cluster *cluster) {
    return moe_ring_rank(cluster->ring);
}

// The settings that concern the whole job are rank 0's. The rest are each machine's own.
typedef struct {
    moe_job_kind kind;
    size_t sequences, prompt_tokens, context, chunk, draft_tokens;
    moe_drafting draft;
    moe_caching prompt_cache;
} job_settings;

static bool pass_on(moe_ring *ring, const job_settings *given, moe_error *failure) {
    return moe_ring_rank(ring) + 1 == moe_ring_size(ring) ||
           moe_ring_send(ring, given, sizeof *given, NULL, failure);
}

static bool announce_job(const moe_settings *settings, moe_job_kind kind, moe_error *failure) {
    job_settings given = {kind,
                          settings->sequences,
                          settings->prompt_tokens,
                          settings->context,
                          settings->chunk,
                          settings->draft_tokens,
                          settings->draft,
                          settings->prompt_cache};
    return pass_on(settings->ring, &given, failure);
}

static moe_settings with_job_settings(moe_settings own, const job_settings *given) {
    own.sequences = given->sequences;
    own.prompt_tokens = given->prompt_tokens;
    own.context = own.context ? own.context : given->context;
    own.chunk = own.chunk ? own.chunk : given->chunk;
    own.draft = given->draft;
    own.draft_tokens = given->draft_tokens;
    own.prompt_cache = given->prompt_cache;
    own.hypothetical = given->kind == MOE_JOB_PLAN;
    return own;
}

static bool replace_bound(moe_model *model, moe_bound_model *bound) {
    if (!bound)
        return false;
    moe_model_unbind(model->bound);
    model->bound = bound;
    return true;
}

static bool bind_held(moe_model *model, moe_overrides overrides, moe_error *failure) {
    if ((model->narrowed || overrides.yarn != model->bound->overrides.yarn ||
         overrides.norms != model->bound->overrides.norms) &&
        !replace_bound(model, moe_model_bind_with(model->checkpoint, overrides, failure)))
        return false;
    model->narrowed = false;
    return true;
}

bool moe_rebind(moe_model *model, moe_layer_range layers, moe_error *failure) {
    if (!bind_held(model, model->bound->overrides, failure))
        return false;
    if (!moe_same_range(layers, model->bound->layers))
        model->narrowed = replace_bound(model, moe_model_bind_part(model->bound, layers, failure));
    return !moe_failed(failure);
}

bool moe_take_layers(moe_model *model, const moe_settings *settings, moe_job_kind kind,
                     moe_error *failure) {
    if (!bind_held(model, (moe_overrides){settings->yarn, model->norms.reading}, failure))
        return false;
    moe_ring *ring = settings->ring;
    moe_layer_range layers = model->bound->layers;
    if (ring && moe_ring_rank(ring) && !model->follows)
        return moe_fail(failure, MOE_ERROR_ARGUMENT,
                        "only rank 0 plans and loads; call moe_model_follow");
    if (ring)
        return (model->follows || announce_job(settings, kind, failure)) &&
               moe_handshake(&(moe_rank_info){.model = model->bound, .settings = settings}, &layers,
                             failure) &&
               moe_rebind(model, layers, failure);
    if (kind == MOE_JOB_PLAN)
        return true;
    if (moe_model_is_part(model->bound))
        return moe_fail(
            failure, MOE_ERROR_INPUT,
            "%s holds only layers %s of %zu; run it under mpirun with moe_options.cluster, beside "
            "ranks that hold the others",
            model->checkpoint->name, moe_range_format(layers).text,
            model->bound->architecture.layers);
    size_t ranks = 1;
    if (settings->split)
        free(moe_split_parse(settings->split, layers.end, &ranks, failure));
    if (ranks > 1)
        moe_fail(failure, MOE_ERROR_ARGUMENT,
                 "moe_options.split = %s is for %zu ranks; start them with mpirun, and add "
                 "moe_options.cluster",
                 settings->split, ranks);
    return !moe_failed(failure);
}

moe_share_report moe_share_of(const moe_model *model) {
    const moe_plan *plan = &model->report.plan;
    moe_layer_range layers = model->bound->layers;
    return (moe_share_report){
        .share = {.first_layer = layers.first,
                  .layers = layers.end - layers.first,
                  .threads = plan->threads,
                  .experts = plan->experts,
                  .expert_bytes = plan->expert_bytes,
                  .streamed_layers = plan->streamed_layers,
                  .streamed_bytes = plan->streamed_bytes,
                  .decode_tok_s = plan->decode_tok_s,
                  .prefill_tok_s = plan->prefill_tok_s},
        .memory = model->report.memory,
        .context = plan->context,
        .chunk = plan->chunk,
        .by_layer = model->report.forecasts.by_layer,
    };
}

static void point_into(moe_share_report *report) {
    moe_memory_report *memory = &report->memory;
    for (moe_tier tier = 0; tier < MOE_TIERS; tier++)
        memory->use[tier].processor = memory->processor[tier];
    report->share.host = report->host;
    report->share.ram = &memory->use[MOE_TIER_HOST];
    report->share.vram = memory->use[MOE_TIER_DEVICE].layers ? &memory->use[MOE_TIER_DEVICE] : NULL;
}

// A token visits the ranks in turn, and so does a layer-major prefill. A prompt's ordinary steps
// keep them all at work.
void moe_report_shares(moe_model *model, moe_share_report *shares, size_t count) {
    moe_plan *plan = &model->report.plan;
    free(model->shares);
    model->shares = shares;
    plan->ranks = count;
    plan->hop_bytes = moe_hidden_states_width(&model->bound->architecture) * sizeof(float);
    plan->experts = plan->expert_bytes = 0;
    plan->forecast_count = 0;
    double token_seconds = 0, prefill_seconds = 0;
    bool by_layer = false;
    for (size_t rank = 0; rank < count; rank++) {
        const moe_rank_share *share = &shares[rank].share;
        point_into(&shares[rank]);
        plan->experts += share->experts;
        plan->expert_bytes += share->expert_bytes;
        plan->context = moe_min(plan->context, shares[rank].context);
        plan->chunk = moe_min(plan->chunk, shares[rank].chunk);
        plan->prefill_tok_s = fmin(plan->prefill_tok_s, share->prefill_tok_s);
        token_seconds += share->decode_tok_s > 0 ? 1 / share->decode_tok_s : INFINITY;
        prefill_seconds += share->prefill_tok_s > 0 ? 1 / share->prefill_tok_s : INFINITY;
        by_layer |= shares[rank].by_layer;
    }
    plan->decode_tok_s = 1 / token_seconds;
    if (by_layer)
        plan->prefill_tok_s = 1 / prefill_seconds;
}

bool moe_gather_shares(moe_model *model, moe_ring *ring, moe_error *failure) {
    moe_share_report mine = moe_share_of(model), *all = calloc(moe_ring_size(ring), sizeof mine);
    snprintf(mine.host, sizeof mine.host, "%s", moe_ring_host(ring, moe_ring_rank(ring)));
    if (all ? moe_ring_gather(ring, &mine, sizeof mine, all, failure) : moe_fail_memory(failure))
        moe_report_shares(model, all, moe_ring_size(ring));
    else
        free(all);
    return !moe_failed(failure);
}

const moe_rank_share *moe_model_share(const moe_model *model, size_t rank) {
    return rank < model->report.plan.ranks ? &model->shares[rank].share : NULL;
}

// Where ranks pulled or packed into one place, all but the first have a folder beside it.
static char *own_folder(const char *name, size_t rank) {
    char *pulled = moe_pulled_find(name, &(bool){0});
    char *folder = moe_rank_folder(pulled ? pulled : name, rank);
    free(pulled);
    size_t first, end;
    if (folder && moe_pack_part_of(folder, &first, &end))
        return folder;
    free(folder);
    return NULL;
}

static moe_model *open_own(const char *name, size_t rank, moe_job_kind kind, moe_error *failure) {
    char *folder = own_folder(name, rank);
    moe_error error;
    moe_model *model =
        moe_model_open(folder ? folder : name,
                       kind == MOE_JOB_PLAN ? MOE_FOR_PLANNING : MOE_FOR_RUNNING, NULL, &error);
    if (model)
        model->follows = true;
    else
        moe_fail(failure, error.status, "%s", error.message);
    free(folder);
    return model;
}

static void run_job(const char *name, moe_settings settings, moe_job_kind kind,
                    moe_error *failure) {
    moe_model *model = open_own(name, moe_ring_rank(settings.ring), kind, failure);
    moe_rates rates;
    if (model && kind != MOE_JOB_LOAD)
        moe_plan_only(model, &settings, kind == MOE_JOB_MEASURE, &rates, failure);
    else if (model && moe_load(model, &settings, NULL, failure))
        moe_worker_run(model->engine, failure);
    // Before the model is closed, which may take its time.
    if (moe_failed(failure))
        moe_ring_abandon(settings.ring, failure);
    moe_model_close(model);
}

bool moe_model_follow(const char *name, const moe_options *options, moe_error *error) {
    moe_error failure = {0};
    moe_settings own = {0};
    if (moe_settings_of(options, &own, &failure) && (!own.ring || !moe_ring_rank(own.ring))) {
        moe_fail(&failure, MOE_ERROR_ARGUMENT, "only a cluster's ranks after the first can follow");
        return moe_conclude(&failure, error);
    }
    for (job_settings given = {0}; !moe_failed(&failure) && given.kind != MOE_JOB_LOAD;) {
        size_t count;
        if (!moe_ring_receive(own.ring, &given, sizeof given, &count, &failure) &&
            failure.status == MOE_ERROR_CANCELLED)
            return moe_conclude(&(moe_error){0}, error);
        if (!moe_failed(&failure) && pass_on(own.ring, &given, &failure))
            run_job(name, with_job_settings(own, &given), given.kind, &failure);
    }
    if (moe_failed(&failure) && own.ring)
        moe_ring_abandon(own.ring, &failure);
    return moe_conclude(&failure, error);
}
