// Draft heads against the logits of tests/fixtures/heads, driven as the scheduler drives them.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "pack/pack.h"
#include "runtime/step/forward.h"
#include "speculative/draft_head.h"
#include "support/head_models.h"
#include "support/testing.h"
#include "text/from_gguf.h"
#include "text/tokenizer.h"

enum { TOKENS = 70, DRAFTS = 5, RUNS = 4, VOCABULARY = 277, WIDEST = 512 };

typedef struct {
    moe_checkpoint *checkpoint;
    moe_bound_model *model;
    moe_tokenizer *tokenizer;
    moe_engine *engine;
    moe_sequence sequence;
    moe_error error;

    json_object *drafts;
    int32_t ids[TOKENS];
    float hidden_states[TOKENS * WIDEST], logits[RUNS][DRAFTS][VOCABULARY];
    uint64_t trunk; // a hash of the trunk's logits
} rig;

static const char *fixture_file(const char *folder, const char *name, const char *file) {
    char path[256];
    snprintf(path, sizeof path, "tests/fixtures/%s%s/%s", folder, name, file);
    return source_path(path);
}

static int32_t number_at(const json_object *list, size_t index) {
    return json_object_get_int(json_object_array_get_idx(list, index));
}

static void read_facts(rig *r, const char *name) {
    char path[1024];
    snprintf(path, sizeof path, "%s/expected.json", model_with_head(name));
    json_object *facts = moe_json_load(path, &r->error);
    r->drafts = moe_json_load(fixture_file("heads/", name, "drafts.json"), &r->error);
    assert_no_error(&r->error);
    for (size_t i = 0; i < TOKENS; i++)
        r->ids[i] = number_at(moe_json_get(facts, "ids"), i);
    json_object_put(facts);
}

static moe_tokenizer *open_tokenizer(rig *r, const char *folder) {
    if (!r->checkpoint->gguf_tensors)
        return moe_tokenizer_open(folder, &r->error);
    moe_gguf_vocabulary vocabulary;
    assert_true(moe_gguf_vocabulary_read(r->checkpoint, &vocabulary, &r->error));
    moe_tokenizer *tokenizer = moe_tokenizer_from_gguf(&vocabulary, folder, &r->error);
    moe_gguf_vocabulary_free(&vocabulary);
    return tokenizer;
}

// The engine is NULL, with the error set, if it did not start.
static rig *start(const char *folder, moe_settings settings) {
    rig *r = calloc(1, sizeof *r);
    assert_non_null(r);
    assert_non_null(r->checkpoint = moe_checkpoint_open_path(folder, &r->error));
    assert_non_null(r->model = moe_model_bind(r->checkpoint, &r->error));
    for (size_t i = 0; i < r->model->architecture.layers; i++) {
        const moe_lookup *lookup = &r->model->lookups[i];
        if (lookup->use_tokenizer && !r->tokenizer)
            r->tokenizer = open_tokenizer(r, folder);
        assert_true(!lookup->use_tokenizer ||
                    lookup->use_tokenizer(lookup->context, r->tokenizer, &r->error));
    }
    settings.context = 256;
    settings.threads = 1;
    const char *device = getenv("MOESTREAM_DEVICE");
    for (size_t i = 0; device && i < MOE_DEVICE_TYPES; i++)
        if (strcmp(device, moe_device_types[i]->name) == 0) {
            settings.placement = MOE_ON_DEVICE;
            settings.device = moe_device_types[i];
        }
    r->sequence.engine = r->engine = moe_engine_start(r->model, &settings, NULL, &r->error);
    return r;
}

static void stop(rig *r) {
    if (r->engine)
        moe_sequence_clear(&r->sequence);
    moe_engine_stop(r->engine);
    moe_tokenizer_close(r->tokenizer);
    moe_model_unbind(r->model);
    moe_checkpoint_close(r->checkpoint);
    json_object_put(r->drafts);
    free(r);
}

static bool hash_bytes(void *context, const void *bytes, size_t length, moe_error *error) {
    (void)error;
    uint64_t *hash = context;
    *hash = XXH3_64bits_withSeed(bytes, length, *hash);
    return true;
}

static bool hash_logits(void *context, size_t part, size_t position, float *logits,
                        moe_error *error) {
    (void)part, (void)position;
    return hash_bytes(context, logits, VOCABULARY * sizeof *logits, error);
}

// A step's hidden states stay in its stage's scratch memory, where a dry run finds them.
static void fetch_hidden_states(rig *r, size_t first, size_t count) {
    const moe_stage *stage = &r->engine->stage[!r->engine->plan.stage[MOE_TIER_HOST].has_head];
    moe_step step = {
        .architecture = &r->model->architecture, .rows = count, .scratch = stage->scratch};
    moe_view hidden_states = moe_pass_begin(&step, r->model, stage->scratch);
    assert_true(hidden_states.width <= WIDEST);
    stage->backend->ops->read(stage->backend, r->hidden_states, hidden_states.data,
                              count * hidden_states.width * sizeof(float));
    for (size_t i = 0; moe_json_get(r->drafts, "made_up_flow") && i < count * hidden_states.width;
         i++) {
        size_t n = first * hidden_states.width + i;
        r->hidden_states[i] = (float)(n * n % 8191) / 4096 - 1;
    }
}

static const float *embed(rig *r, const int32_t *tokens, size_t count) {
    static float rows[TOKENS * WIDEST];
    assert_true(moe_table_read(r->engine->embedding, tokens, count, rows, &r->error));
    return rows;
}

// Returns the last row's hidden states. The token after that row is not known yet, and so is wrong.
static const float *take_step(rig *r, size_t count) {
    size_t first = r->sequence.length;
    moe_step_part part = {
        .sequence = &r->sequence, .tokens = r->ids + first, .count = count, .outputs = count};
    assert_true(moe_sequence_reserve(&r->sequence, first + count + DRAFTS + 1, &r->error));
    moe_draft_head_carry(&r->sequence);
    moe_forward(r->engine, &part, 1, &(moe_step_hooks){.sink = hash_logits, .context = &r->trunk},
                &r->error);
    assert_no_error(&r->error);
    if (!moe_engine_has_draft_head(r->engine))
        return NULL;
    int32_t following[TOKENS] = {0};
    memcpy(following, r->ids + first + 1, (count - 1) * sizeof *following);
    fetch_hidden_states(r, first, count);
    assert_true(moe_draft_head_observe(&r->sequence, first, count, r->hidden_states,
                                       embed(r, following, count), &r->error));
    return r->hidden_states + (count - 1) * moe_hidden_states_width(&r->model->architecture);
}

static void draft(rig *r, const float *hidden_states, const json_object *drafts,
                  float logits[DRAFTS][VOCABULARY]) {
    size_t position = r->sequence.length - 1;
    int32_t tokens[] = {r->ids[position + 1], (int32_t)r->model->architecture.draft.noise_token};
    moe_draft_head_begin(&r->sequence, position, hidden_states, tokens[0], embed(r, tokens, 2),
                         &r->error);
    for (size_t i = 0; i < DRAFTS; i++) {
        if (i) {
            tokens[0] = number_at(drafts, i - 1);
            moe_draft_head_continue(&r->sequence, tokens[0], embed(r, tokens, 1), &r->error);
        }
        assert_no_error(&r->error);
        memcpy(logits[i], r->engine->logits, sizeof logits[i]);
    }
}

// Runs the fixture's ids, and drafts wherever its oracle did.
static rig *run(const char *name, const char *folder, moe_settings settings) {
    rig *r = start(folder, settings);
    assert_no_error(&r->error);
    read_facts(r, name);
    for (size_t i = 0; i < RUNS; i++) {
        const json_object *facts = json_object_array_get_idx(moe_json_get(r->drafts, "runs"), i);
        size_t end = (size_t)json_object_get_int(moe_json_get(facts, "position")) + 1;
        while (r->sequence.length < end) {
            const float *hidden_states =
                take_step(r, moe_min(end - r->sequence.length, r->engine->plan.chunk));
            size_t length = r->sequence.length;
            if (hidden_states && length == end)
                draft(r, hidden_states, moe_json_get(facts, "drafts"), r->logits[i]);
            else if (hidden_states)
                assert_true(moe_draft_head_observe(&r->sequence, length - 1, 1, hidden_states,
                                                   embed(r, r->ids + length, 1), &r->error));
        }
    }
    assert_true(moe_sequence_visit_state(&r->sequence, hash_bytes, &r->trunk, &r->error));
    return r;
}

static void check_against_oracle(const char *name, const char *folder) {
    rig *r =
        run(name, folder, (moe_settings){.draft = MOE_DRAFT_HEAD, .precision = MOE_PRECISION_F32});
    moe_buffer file = {0};
    assert_true(
        moe_file_read(fixture_file("heads/", name, "drafts.npy"), MOE_MIB, &file, &r->error));
    const float *expected = (const float *)(file.data + file.length - sizeof r->logits);
    for (size_t row = 0; row < (size_t)RUNS * DRAFTS; row++)
        for (size_t i = 0; i < VOCABULARY; i++) {
            float got = r->logits[row / DRAFTS][row % DRAFTS][i],
                  wanted = expected[row * VOCABULARY + i];
            if (!(fabsf(got - wanted) < 1e-3F))
                fail_msg("%s, run %zu, draft %zu: %g, not %g", name, row / DRAFTS, row % DRAFTS,
                         got, wanted);
        }
    moe_buffer_free(&file);
    stop(r);
}

static void drafts_match_the_oracle(void **state) {
    (void)state;
    for (const char *const *name = HEAD_MODELS; *name; name++)
        check_against_oracle(*name, model_with_head(*name));
}

static const char *packed(const char *model, const char *output, size_t bits) {
    moe_error error = {0};
    output = scratch_path(output);
    free(moe_pack(model, &(moe_pack_options){.output = output, .bits = bits}, NULL, &error));
    assert_no_error(&error);
    return output;
}

static void packing_keeps_the_head(void **state) {
    (void)state;
    for (const char *const *name = HEAD_MODELS; *name; name++)
        check_against_oracle(*name, packed(model_with_head(*name), *name, 0));
}

static void a_head_may_join_a_packed_folder(void **state) {
    (void)state;
    const char *name = "mlx_qwen3_5_moe_4bit",
               *folder = packed(fixture_file("", name, ""), "bare", 0);
    assert_int_equal(symlink(fixture_file("heads/", name, "mtp"), scratch_path("bare/MTP-4bit")),
                     0);
    check_against_oracle(name, folder);
}

// A head's file repeats parts of its trunk, so a whole model can stand in for one.
static void a_gguf_head_may_lie_beside(void **state) {
    (void)state;
    const char *name = "gguf_qwen3_5_moe_q4_0";
    moe_buffer file = {0};
    moe_error error = {0};
    assert_true(moe_file_read(fixture_file("", name, "model.gguf"), MOE_MIB, &file, &error));
    scratch_text("apart/mtp-broken.gguf", "junk");
    scratch_file("apart/mtp-whole.gguf", file.data, file.length);
    for (char *at; (at = memmem(file.data, file.length, "blk.2.", 6));)
        *at = 'x';
    scratch_file("apart/model.gguf", file.data, file.length);
    moe_buffer_free(&file);
    check_against_oracle(name, scratch_path("apart"));
    check_against_oracle(name, packed(scratch_path("apart/model.gguf"), "joined", 0));
}

// These two are given made-up hidden states above, so their logits do not show where those are
// taken.
static void a_gguf_dspark_reads_the_layers_of_its_config(void **state) {
    (void)state;
    static const struct {
        const char *name;
        size_t count, depths[2];
    } CASES[] = {{"gguf_deepseek_v4+dspark", 2, {0, 1}}, {"gguf_deepseek_v41", 1, {5}}};
    for (size_t i = 0; i < MOE_COUNT(CASES); i++) {
        rig *r = start(model_with_head(CASES[i].name), (moe_settings){.draft = MOE_DRAFT_HEAD});
        assert_no_error(&r->error);
        const moe_draft_config *head = &r->model->architecture.draft;
        assert_int_equal(head->aux_hidden, CASES[i].count);
        assert_memory_equal(head->aux_depths, CASES[i].depths, sizeof CASES[i].depths);
        stop(r);
    }
}

static void bits_depend_on_no_arrangement_and_the_trunk_on_no_head(void **state) {
    (void)state;
    static const moe_settings ARRANGEMENTS[] = {
        {.chunk = 1, .host_experts = 3, .device_experts = 3},
        {.chunk = 7, .preload = true},
        {.draft = MOE_DRAFT_OFF},
        {.draft = MOE_DRAFT_LOOKUP},
    };
    for (const char *const *name = HEAD_MODELS; *name; name++) {
        rig *first = run(*name, model_with_head(*name), (moe_settings){.draft = MOE_DRAFT_HEAD});
        for (size_t i = 0; i < MOE_COUNT(ARRANGEMENTS); i++) {
            rig *other = run(*name, model_with_head(*name), ARRANGEMENTS[i]);
            assert_int_equal(other->trunk, first->trunk);
            assert_int_equal(moe_engine_has_draft_head(other->engine),
                             ARRANGEMENTS[i].draft == MOE_DRAFT_AUTO);
            if (moe_engine_has_draft_head(other->engine))
                assert_memory_equal(other->logits, first->logits, sizeof first->logits);
            stop(other);
        }
        stop(first);
    }
}

// Asked for, the head is an error; otherwise the model runs without.
static void check_unusable(const char *folder, moe_settings settings, const char *reason) {
    rig *r = start(folder, settings);
    assert_no_error(&r->error);
    assert_false(moe_engine_has_draft_head(r->engine));
    assert_int_equal(r->model->architecture.draft.layers + r->model->architecture.draft.aux_hidden,
                     0);
    stop(r);
    settings.draft = MOE_DRAFT_HEAD;
    r = start(folder, settings);
    assert_error_says(&r->error, reason);
    stop(r);
}

static void heads_that_cannot_run(void **state) {
    (void)state;
    const moe_settings usual = {0};
    check_unusable(fixture_file("", "qwen3_moe", ""), usual, "which has no draft head");
    check_unusable(fixture_file("", "qwen3_5", ""), usual, "has no draft head; put");
    check_unusable(fixture_file("", "fp8_deepseek_v41", ""), usual, "has no draft head; put");
    // DSpark picks more experts than its trunk.
    check_unusable(model_with_head("mlx_deepseek_v41"), (moe_settings){.host_experts = 2},
                   "moe_options.expert_cache = 2 is too small");

    const char *folder = packed(fixture_file("", "qwen3_5", ""), "spoilt", 0);
    const char *head = scratch_path("spoilt/mtp.safetensors");
    assert_int_equal(
        symlink(fixture_file("heads/", "mlx_qwen3_5_moe_4bit", "mtp/model.safetensors"), head), 0);
    check_unusable(folder, usual, "mtp.safetensors has shape");

    moe_buffer file = {0};
    moe_error error = {0};
    assert_true(moe_file_read(fixture_file("heads/", "qwen3_5", "model-mtp-head.safetensors"),
                              MOE_MIB, &file, &error));
    assert_int_equal(unlink(head), 0);
    scratch_file("spoilt/mtp.safetensors", file.data, file.length - 1);
    check_unusable(folder, usual, "mtp.safetensors is cut short");

    memset(file.data + file.length / 2, 0xFF, file.length - file.length / 2); // NaN
    scratch_file("spoilt/mtp.safetensors", file.data, file.length);
    rig *r = run("qwen3_5", folder, usual);
    assert_true(moe_engine_has_draft_head(r->engine));
    for (size_t i = 0; i < VOCABULARY; i++)
        assert_true(isfinite(r->logits[0][0][i]));
    stop(r);
    moe_buffer_free(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(drafts_match_the_oracle),
        cmocka_unit_test(packing_keeps_the_head),
        cmocka_unit_test(a_head_may_join_a_packed_folder),
        cmocka_unit_test(a_gguf_head_may_lie_beside),
        cmocka_unit_test(a_gguf_dspark_reads_the_layers_of_its_config),
        cmocka_unit_test(bits_depend_on_no_arrangement_and_the_trunk_on_no_head),
        cmocka_unit_test(heads_that_cannot_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
