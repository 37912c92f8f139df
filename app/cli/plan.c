#include <stdio.h>
#include <stdlib.h>

#include "../flag_names.h"
#include "commands.h"
#include "report.h"
#include "serve.h"
#include "terminal.h"

static void put_use(json_object *out, const moe_memory_use *use) {
    put_text(out, "processor", use->processor);
    if (use->shared)
        put(out, "shared", needed(json_object_new_boolean(true)));
    put_count(out, "first_layer", use->first_layer);
    put_count(out, "layers", use->layers);
    put_count(out, "budget_bytes", use->budget);
    put_count(out, "least_bytes", use->least);
    put_count(out, "process_bytes", use->process);
    put_count(out, "weight_bytes", use->weights);
    put_count(out, "scratch_bytes", use->scratch);
    put_count(out, "prompt_cache_bytes", use->prompt_cache);
    put_count(out, "cache_bytes", use->cache);
    put_count(out, "cached_experts", use->cached_experts);
    put_count(out, "state_bytes_per_token", use->state_per_token);
    put_count(out, "state_fixed_bytes", use->state_fixed);
    put(out, "draft_head", needed(json_object_new_boolean(use->draft_head)));
}

static void put_ranks(json_object *out, const moe_model *model, const moe_plan *plan) {
    json_object *ranks = new_list();
    for (size_t rank = 0; rank < plan->ranks; rank++) {
        const moe_rank_share *share = moe_model_share(model, rank);
        json_object *entry = new_object();
        put_text(entry, "host", share->host);
        put_count(entry, "first_layer", share->first_layer);
        put_count(entry, "layers", share->layers);
        put_count(entry, "threads", share->threads);
        put_count(entry, "experts", share->experts);
        put_count(entry, "expert_bytes", share->expert_bytes);
        put_count(entry, "streamed_layers", share->streamed_layers);
        put_use(put_object(entry, "ram"), share->ram);
        if (share->vram)
            put_use(put_object(entry, "vram"), share->vram);
        append(ranks, entry);
    }
    put(out, "ranks", ranks);
    put_count(out, "hop_bytes_per_token", plan->hop_bytes);
}

static void put_forecast(json_object *out, const moe_plan *plan) {
    put_real(out, "hit_rate", plan->hit_rate);
    put_real(out, "decode_tok_s", plan->decode_tok_s);
    put_real(out, "prefill_tok_s", plan->prefill_tok_s);
    json_object *contexts = new_list();
    for (size_t i = 0; i < plan->forecast_count; i++) {
        const moe_forecast *at = &plan->forecasts[i];
        json_object *entry = new_object();
        put_count(entry, "tokens", at->tokens);
        put_count(entry, "cached_experts", at->cached_experts);
        if (plan->vram)
            put_count(entry, "vram_experts", at->vram_experts);
        put_real(entry, "hit_rate", at->hit_rate);
        put_real(entry, "decode_tok_s", at->decode_tok_s);
        put_real(entry, "ttft_s", at->first_token_s);
        append(contexts, entry);
    }
    put(out, "contexts", contexts);
}

static void print_plan_json(const moe_model *model, const moe_plan *plan) {
    json_object *out = new_object();
    put_text(out, "family", plan->family);
    put_count(out, "layers", plan->layers);
    put_count(out, "experts", plan->experts);
    put_count(out, "expert_bytes", plan->expert_bytes);
    put_count(out, "streamed_layers", plan->streamed_layers);
    put_count(out, "streamed_bytes", plan->streamed_bytes);
    put_count(out, "dense_bytes", plan->dense_bytes);
    put_count(out, "routed_bytes", plan->routed_bytes);
    if (plan->pack_bits) {
        put_count(out, "pack_bits", plan->pack_bits);
        put_count(out, "packed_dense_bytes", plan->packed_dense_bytes);
    }
    put_count(out, "context", plan->context);
    put_count(out, "trained_context", plan->trained_context);
    if (plan->device_note)
        put_text(out, "device_note", WITH_FLAGS(plan->device_note));
    put_count(out, "chunk", plan->chunk);
    put_count(out, "threads", plan->threads);
    put_norms(out, plan);
    put_use(put_object(out, "ram"), plan->ram);
    if (plan->vram)
        put_use(put_object(out, "vram"), plan->vram);
    if (plan->decode_tok_s > 0)
        put_forecast(put_object(out, "forecast"), plan);
    if (plan->ranks)
        put_ranks(out, model, plan);
    print_json(out);
}

static void print_use(size_t experts, const moe_memory_use *use, const char *kind,
                      const char *option) {
    if (use->shared)
        printf("\nThe GPU's part of RAM's process: ");
    else
        printf("\n%s, budget %s: ", kind, SIZE_TEXT(use->budget));
    if (use->layers)
        printf("layers %zu-%zu%s on %s\n", use->first_layer, use->first_layer + use->layers - 1,
               use->draft_head ? " and the draft head" : "", use->processor);
    else
        puts("no layers; experts wait here for the GPU");
    printf("  %-18s %7s\n", "process", SIZE_TEXT(use->process));
    printf("  %-18s %7s\n", "resident weights", SIZE_TEXT(use->weights));
    printf("  %-18s %7s\n", "scratch", SIZE_TEXT(use->scratch));
    if (use->prompt_cache)
        printf("  %-18s %7s\n", "prompt cache", SIZE_TEXT(use->prompt_cache));
    printf("  %-18s %7s  ", use->shared ? "state" : "experts and state", SIZE_TEXT(use->cache));
    if (!use->shared)
        printf("up to %zu of %zu experts; ", use->cached_experts, experts + use->head_experts);
    printf("state takes %s a token", SIZE_TEXT(use->state_per_token));
    if (use->state_fixed)
        printf(" and %s besides", SIZE_TEXT(use->state_fixed));
    putchar('\n');
    if (!use->shared)
        printf("  The least that works is %s %s\n", option, SIZE_TEXT(use->least));
}

static void print_memory(const moe_rank_share *share) {
    if (share->vram)
        print_use(share->experts, share->vram, "VRAM", "--vram");
    print_use(share->experts, share->ram, "RAM", "--memory");
    if (share->streamed_layers)
        printf("  The dense weights of %zu layers do not fit: every step reads those %s again\n",
               share->streamed_layers, SIZE_TEXT(share->streamed_bytes));
}

static void print_ranks(const moe_model *model, const moe_plan *plan) {
    for (size_t rank = 0; rank < plan->ranks; rank++) {
        const moe_rank_share *share = moe_model_share(model, rank);
        printf("%s%zu-%zu", rank ? "," : "The layers are shared as --split ", share->first_layer,
               share->first_layer + share->layers - 1);
    }
    printf("; each token sends %s from rank to rank\n", SIZE_TEXT(plan->hop_bytes));
    for (size_t rank = 0; rank < plan->ranks; rank++) {
        const moe_rank_share *share = moe_model_share(model, rank);
        printf("\nRank %zu%s%s, %zu threads", rank, *share->host ? " on " : "", share->host,
               share->threads);
        print_memory(share);
    }
    if (plan->decode_tok_s > 0)
        printf("\nForecast, without the network: decode %.1f tok/s, a long prefill %.0f tok/s\n",
               plan->decode_tok_s, plan->prefill_tok_s);
}

static void print_duration(double seconds) {
    if (seconds < 600)
        printf("%11.*f s\n", seconds < 10 ? 2 : seconds < 100 ? 1 : 0, seconds);
    else if (seconds < 36000)
        printf("%9.0f min\n", seconds / 60);
    else
        printf("%11.0f h\n", seconds / 3600);
}

static void print_forecasts(const moe_plan *plan) {
    printf("\nForecast for one request\n  %9s %15s%s %5s %13s %12s\n", "context", "experts in RAM",
           plan->vram ? "  in VRAM" : "", "hits", "decode", "first token");
    for (size_t i = 0; i < plan->forecast_count; i++) {
        const moe_forecast *at = &plan->forecasts[i];
        printf("  %9zu %15zu", at->tokens, at->cached_experts);
        if (plan->vram)
            printf(" %8zu", at->vram_experts);
        printf(" %4.0f%% %7.1f tok/s", 100 * at->hit_rate, at->decode_tok_s);
        print_duration(at->first_token_s);
    }
    if (plan->forecasts[plan->forecast_count - 1].hit_rate < 1)
        printf("  With the disk at %.1f GB/s, and uniform routing; real text hits more often\n",
               plan->disk_rate / 1e9);
}

static void print_plan(const moe_model *model, const moe_plan *plan) {
    printf("%s: %zu layers, %zu routed experts in %s\n", plan->family, plan->layers, plan->experts,
           SIZE_TEXT(plan->expert_bytes));
    printf("Context %zu tokens, chunk %zu, %zu threads\n", plan->context, plan->chunk,
           plan->threads);
    if (plan->context != plan->trained_context)
        printf("The model's trained length is %zu tokens\n", plan->trained_context);
    if (plan->norms_ground)
        printf("The norms are %s, by %s\n",
               plan->norms_shifted ? "shifted (they hold 1 + w)" : "not shifted (they hold w)",
               plan->norms_ground);
    if (plan->device_note)
        printf("Note: %s\n", WITH_FLAGS(plan->device_note));
    if (plan->pack_bits)
        printf("Every token passes %s of dense weights, and %s of experts. `moestream pack --bits "
               "%zu` would shrink the dense weights to %s\n",
               SIZE_TEXT(plan->dense_bytes), SIZE_TEXT(plan->routed_bytes), plan->pack_bits,
               SIZE_TEXT(plan->packed_dense_bytes));
    if (plan->ranks) {
        print_ranks(model, plan);
        return;
    }
    print_memory(&(moe_rank_share){.experts = plan->experts,
                                   .streamed_layers = plan->streamed_layers,
                                   .streamed_bytes = plan->streamed_bytes,
                                   .ram = plan->ram,
                                   .vram = plan->vram});
    if (plan->forecast_count)
        print_forecasts(plan);
}

static moe_options options_to_plan(const arguments *given) {
    // What the listener and a model's description have taken by the time that a server plans.
    enum { SERVER_START_BYTES = 2816 << 10 };
    if (!given->for_serving)
        return given->engine;
    moe_options options = server_settings_of(given).options;
    options.reserve += SERVER_START_BYTES;
    return options;
}

int plan_command(const arguments *given) {
    moe_options options = options_to_plan(given);
    moe_error error;
    moe_model *model = moe_model_open(given->model, MOE_FOR_PLANNING, watcher(), &error);
    const moe_plan *plan = model ? moe_model_plan(model, &options, &error) : NULL;
    if (plan)
        (given->json ? print_plan_json : print_plan)(model, plan);
    moe_model_close(model);
    return plan ? EXIT_SUCCESS : fail_with(&error);
}
