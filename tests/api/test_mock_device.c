// The runtime's handling of a GPU's memory, on the CPU posing as one.
#include "support/library.h"

#include "api/handle.h"
#include "runtime/runtime.h"
#include "support/mock_device.h"

// Either model alone would fill it.
enum { VRAM = 88 << 20, TOKENS = 64 };

static const moe_options ON_DEVICE = {
    .vram = VRAM, .threads = 1, .chunk = TOKENS, .device = "cuda", .cpu_experts = "off"};

static void vram_passes_from_an_idle_model_to_one_at_work(void **state) {
    (void)state;
    moe_model *cpu = load_wide((moe_options){.threads = 1});
    fingerprint expected = score(cpu, TOKENS);
    moe_model_close(cpu);

    moe_model *first = load_wide(ON_DEVICE);
    moe_session *idle = moe_session_new(first, NULL);
    assert_same_bits(score_in(idle, TOKENS), expected);
    size_t alone = experts_held(first, MOE_IN_VRAM);
    assert_in_range(mock_device.allocated, VRAM * 3 / 4, VRAM);

    first->engine->grant.last_used -= 60;
    moe_model *second = load_wide(ON_DEVICE);
    assert_int_equal(second->report.plan.vram->layers, WIDE_LAYERS);
    assert_same_bits(score(second, TOKENS), expected);
    assert_in_range(experts_held(second, MOE_IN_VRAM), alone / 3, alone);
    assert_int_equal(experts_held(first, MOE_IN_VRAM), 0);

    second->engine->grant.last_used -= 60;
    assert_same_bits(score_in(idle, TOKENS), expected);
    assert_in_range(experts_held(first, MOE_IN_VRAM), alone / 3, alone);
    assert_in_range(mock_device.most_allocated, 0, VRAM);

    moe_session_free(idle);
    moe_model_unload(first);
    moe_model_unload(second);
    assert_int_equal(mock_device.allocated + mock_device.pinned, 0);
    moe_model_close(first);
    moe_model_close(second);
}

static void cap_rooms(size_t bytes) {
    moe_ledger *ledger = &moe_process_runtime()->ledger;
    for (bool done = false; !done;) {
        pthread_mutex_lock(&ledger->lock);
        ledger->host_cap = bytes;
        moe_ledger_balance(ledger, NULL, moe_now());
        done = moe_ledger_granted(ledger, MOE_TIER_HOST) <= bytes;
        pthread_mutex_unlock(&ledger->lock);
    }
}

static void pinned_ram_is_given_back_and_pinned_again(void **state) {
    (void)state;
    moe_options options = ON_DEVICE;
    options.memory = (size_t)4 << 30; // so that only this test sets the cap
    options.vram_experts = 8;
    moe_model *model = load_wide(options);
    fingerprint expected = score(model, TOKENS);
    size_t pinned = mock_device.pinned;
    assert_true(pinned >= WIDE_BYTES);
    cap_rooms(WIDE_BYTES / 4);
    assert_in_range(mock_device.pinned, 1, WIDE_BYTES / 4);
    assert_same_bits(score(model, TOKENS), expected);
    const moe_stage *host = &model->engine->stage[MOE_TIER_HOST];
    assert_in_range(moe_resident_bytes_of(host->room, host->room_bytes), 1,
                    WIDE_BYTES / 4 + 2 * MOE_HUGE_PAGE);
    cap_rooms(SIZE_MAX);
    assert_same_bits(score(model, TOKENS), expected);
    assert_int_equal(mock_device.pinned, pinned);
    moe_model_close(model);
}

static void the_cache_shrinks_to_what_can_be_pinned(void **state) {
    (void)state;
    moe_options options = ON_DEVICE;
    options.vram_experts = 8;
    moe_model *model = load_wide(options);
    fingerprint expected = score(model, TOKENS);
    moe_model_close(model);

    mock_device.pin_limit = WIDE_BYTES / 3;
    options.preload = true;
    model = load_wide(options);
    assert_same_bits(score(model, TOKENS), expected);
    assert_in_range(mock_device.pinned, mock_device.pin_limit * 2 / 3, mock_device.pin_limit);
    moe_model_close(model);
    mock_device.pin_limit = 0;
}

static void a_long_prompt_is_read_and_uploaded_once(void **state) {
    (void)state;
    enum { PROMPT = 160 };
    moe_model *model = load_wide((moe_options){.threads = 1});
    fingerprint expected = score(model, PROMPT);
    moe_model_close(model);
    for (size_t layers = WIDE_LAYERS / 2; layers <= WIDE_LAYERS; layers *= 2) {
        moe_options options = ON_DEVICE;
        options.chunk = 16;
        options.gpu_layers = layers;
        options.vram_experts = WIDE_EXPERTS * 5 / 4;
        options.expert_cache = layers < WIDE_LAYERS ? WIDE_EXPERTS * 5 / 4 : 4;
        model = load_wide(options);
        mock_device.uploaded = 0;
        fingerprint found = score(model, PROMPT);
        assert_same_bits(found, expected);
        assert_in_range(found.bytes_read, WIDE_BYTES / 2, WIDE_BYTES * 6 / 5);
        assert_in_range(mock_device.uploaded, 1, WIDE_BYTES / WIDE_LAYERS * layers);
        moe_model_close(model);
    }
}

enum { REPLIES = 3, REPLY = 8 };

// From prompts of several steps.
static void reply_together(moe_options options, int32_t ids[REPLIES][REPLY]) {
    moe_error error;
    moe_model *model =
        moe_model_open(source_path("tests/fixtures/qwen4_exp"), MOE_FOR_RUNNING, NULL, &error);
    options.size = sizeof options;
    moe_model_load(model, &options, NULL, &error);
    assert_no_error(&error);
    assert_int_equal(model->engine->plan.sampled_rows, options.vram ? 2 : 0);
    moe_session *sessions[REPLIES];
    int32_t prompt[50];
    for (size_t n = 0; n < REPLIES; n++) {
        for (size_t i = 0; i < MOE_COUNT(prompt); i++)
            prompt[i] = varied_ids()[n * 100 + i] % 200;
        moe_sampling sampling = {sizeof sampling, .temperature = 1, .top_p = 1,
                                 .repetition_penalty = 1.1F, .seed = n + 1};
        moe_request request = {sizeof request, prompt,    MOE_COUNT(prompt) - n,
                               REPLY,          &sampling, .ignore_eos = true};
        assert_true(moe_start(sessions[n] = moe_session_new(model, NULL), &request, NULL));
    }
    for (size_t n = 0; n < REPLIES; n++) {
        size_t count = 0;
        for (const moe_event *event;
             (event = moe_next(sessions[n], -1, &error)) && !event->completion;)
            if (event->kind == MOE_EVENT_TOKEN)
                ids[n][count++] = event->token;
        assert_no_error(&error);
        assert_int_equal(count, REPLY);
        moe_session_free(sessions[n]);
    }
    moe_model_close(model);
}

static void rows_read_ahead_and_sampled_together_change_no_reply(void **state) {
    (void)state;
    int32_t expected[REPLIES][REPLY] = {0}, found[REPLIES][REPLY] = {0};
    reply_together((moe_options){.device = "cpu", .threads = 1, .parallel = 1}, expected);
    moe_options options = ON_DEVICE;
    options.threads = 2;
    options.parallel = REPLIES;
    options.chunk = 16;
    reply_together(options, found);
    assert_memory_equal(found, expected, sizeof found);
}

int main(void) {
#ifndef __linux__
    return TEST_SKIPPED;
#endif
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(vram_passes_from_an_idle_model_to_one_at_work),
        cmocka_unit_test(pinned_ram_is_given_back_and_pinned_again),
        cmocka_unit_test(the_cache_shrinks_to_what_can_be_pinned),
        cmocka_unit_test(rows_read_ahead_and_sampled_together_change_no_reply),
        cmocka_unit_test(a_long_prompt_is_read_and_uploaded_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
