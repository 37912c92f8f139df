#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "commands.h"
#include "report.h"
#include "terminal.h"

enum { PROMPT_TOKENS = 512, REPLY_TOKENS = 64 };

// A cluster's ranks work at the same time, so their times may add up to more than the whole.
static double sampling_time(const moe_cost *cost) {
    return fmax(0, cost->seconds - cost->io_wait - cost->expert_time - cost->layer_time -
                       cost->head_time);
}

static void put_phase(json_object *out, const moe_cost *cost, double ceiling, double forecast) {
    put_count(out, "tokens", cost->tokens);
    put_real(out, "tok_s", tokens_per_second(cost));
    put_real(out, "ceiling_tok_s", ceiling > 0 ? ceiling : NAN);
    put_real(out, "forecast_tok_s", forecast > 0 ? forecast : NAN);
    put_real(out, "io_wait_s", cost->io_wait);
    put_real(out, "disk_busy_s", cost->disk_time);
    put_real(out, "experts_s", cost->expert_time);
    put_real(out, "layers_s", cost->layer_time);
    put_real(out, "head_s", cost->head_time);
    put_real(out, "sampling_s", sampling_time(cost));
    put_count(out, "guesses", cost->guesses);
    put_count(out, "good_guesses", cost->good_guesses);
}

static void print_bench_json(const moe_bench_result *result) {
    const moe_plan *plan = result->plan;
    json_object *out = new_object(), *ceilings = put_object(out, "ceilings");
    put_real(ceilings, "disk_bytes_s", plan->disk_rate);
    put_real(ceilings, "memory_bytes_s", plan->memory_rate);
    put_real(ceilings, "int8_multiply_adds_s", plan->int8_rate);
    put_phase(put_object(out, "prefill"), result->stats->prefill, result->prefill_ceiling,
              plan->prefill_tok_s);
    put_phase(put_object(out, "decode"), result->stats->decode, result->decode_ceiling,
              plan->decode_tok_s);
    put_stats(out, result->stats);
    print_json(out);
}

static void print_phase(const char *name, const moe_cost *cost, double ceiling) {
    double rate = tokens_per_second(cost), percent = 100 / cost->seconds;
    printf("\n%s, %zu tokens: %.2f tok/s", name, cost->tokens, rate);
    if (ceiling > 0)
        printf(", %.0f%% of the ceiling of %.2f", 100 * rate / ceiling, ceiling);
    printf("\n  time: waiting for experts %.0f%%, routed experts %.0f%%, the rest of the layers "
           "%.0f%%, LM head %.0f%%, sampling %.0f%%\n",
           cost->io_wait * percent, cost->expert_time * percent, cost->layer_time * percent,
           cost->head_time * percent, sampling_time(cost) * percent);
    printf("  hit rate %.0f%%, %s read, disk busy %.0f%% of the time",
           hit_percent(cost->expert_hits, cost->expert_misses), SIZE_TEXT(cost->bytes_read),
           cost->disk_time * percent);
    if (cost->guesses)
        printf(", %.0f%% of prefetches used",
               100.0 * (double)cost->good_guesses / (double)cost->guesses);
    putchar('\n');
}

static void print_bench(const moe_bench_result *result) {
    const moe_plan *plan = result->plan;
    printf("Ceilings: disk %.2f GB/s (%s), memory %.1f GB/s, int8 %.0f G multiply-adds/s (%s, %zu "
           "threads)\n",
           plan->disk_rate / 1e9, plan->io, plan->memory_rate / 1e9, plan->int8_rate / 1e9,
           plan->ram->processor, plan->threads);
    print_phase("Prefill", result->stats->prefill, result->prefill_ceiling);
    print_phase("Decode", result->stats->decode, result->decode_ceiling);
    printf("\nLoaded in %.2f s; peak memory %s of %s\n", result->stats->load->seconds,
           SIZE_TEXT(result->stats->peak_memory_bytes), SIZE_TEXT(plan->ram->budget));
}

int bench_command(const arguments *given) {
    size_t prompt = given->engine.prompt_tokens ? given->engine.prompt_tokens : PROMPT_TOKENS;
    size_t reply = given->reply_tokens ? given->reply_tokens : REPLY_TOKENS;
    moe_error error;
    moe_model *model = moe_model_open(given->model, MOE_FOR_RUNNING, watcher(), &error);
    const moe_bench_result *result =
        model ? moe_model_bench(model, &given->engine, prompt, reply, watcher(), &error) : NULL;
    clear_progress();
    if (result) {
        announce_plan(given, result->plan);
        (given->json ? print_bench_json : print_bench)(result);
    }
    moe_model_close(model);
    return !result ? fail_with(&error) : interrupted() ? EXIT_INTERRUPTED : EXIT_SUCCESS;
}
