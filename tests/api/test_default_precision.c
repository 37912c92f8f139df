// Every row of every fixture's logits, in the default precision, against the oracle's.
//
// Rounded activations tip a close top-k now and then, and the row is then rightly far from the
// oracle's. So a first run in float32, which must match the oracle and thus chooses as it does,
// records each top-k. The default precision follows that record where it would choose otherwise.
#include "support/testing.h"

#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/handle.h"
#include "base/file.h"
#include "base/json.h"

enum { MOST_IDS = 320, MOST_BYTES = 16 << 20 };

static const double F32_TOLERANCE = 1e-3; // of each logit
static const double MOST_OVERRULED = 0.2; // of the routings
// Of a row's distance from the oracle's, over the length of that; an unrelated row is at 1.4. Float
// weights meet only the half floats of the KV cache. Quantized ones meet int8 activations, whose
// noise these narrow models do not average out, and an indexer's model may round its own caches.
static const double FLOAT_TOLERANCE = 0.01, QUANTIZED_TOLERANCE = 0.25;

static struct {
    const moe_ops *ops; // the back end's own
    moe_buffer record;
    size_t replayed;
    size_t routings, overruled;
    bool indexed;
} spy;

// The float32 run adds to the record and gets NULL. The other gets what that one added.
static const void *exchange(const moe_backend *backend, const void *bytes, size_t length) {
    if (backend->precision == MOE_PRECISION_F32) {
        moe_buffer_append(&spy.record, bytes, length);
        return NULL;
    }
    spy.replayed += length;
    return spy.replayed <= spy.record.length ? spy.record.data + spy.replayed - length : NULL;
}

static void route(moe_backend *backend, moe_selected_expert *selected, moe_view logits,
                  const moe_routing *routing) {
    spy.ops->route(backend, selected, logits, routing);
    size_t top_k = routing->top_k;
    for (moe_selected_expert *row = selected; row < selected + logits.rows * top_k; row += top_k) {
        const moe_selected_expert *oracle = exchange(backend, row, top_k * sizeof *row);
        size_t same = 0;
        while (oracle && same < top_k && row[same].expert == oracle[same].expert)
            same++;
        spy.routings += !!oracle;
        if (oracle && same < top_k) {
            memcpy(row, oracle, top_k * sizeof *row);
            spy.overruled++;
        }
    }
}

// A sparse attention's indexer.
static void select_rows(moe_backend *backend, moe_index_lists best,
                        const moe_index_search *search) {
    spy.ops->select_rows(backend, best, search);
    spy.indexed = true;
    size_t length = search->rows * best.most * sizeof *best.indexes;
    const void *oracle = exchange(backend, best.indexes, length);
    if (oracle)
        memcpy(best.indexes, oracle, length);
}

typedef struct {
    char *model;
    int32_t ids[MOST_IDS];
    size_t count;
    moe_buffer npy; // ends with the oracle's logits
    bool quantized;
    double worst_logit, worst_row;
} fixture;

static fixture read_fixture(const char *folder) {
    moe_error failure = {0};
    char *facts_path = moe_path_join(folder, "expected.json");
    char *logits_path = moe_path_join(folder, "expected.npy");
    json_object *facts = moe_json_load(facts_path, &failure), *ids = moe_json_get(facts, "ids");
    const char *file = json_object_get_string(moe_json_get(facts, "model"));
    fixture read = {moe_path_join(folder, file ? file : ""), .count = moe_json_length(ids)};
    assert_in_range(read.count, 1, MOST_IDS);
    for (size_t i = 0; i < read.count; i++)
        read.ids[i] = json_object_get_int(json_object_array_get_idx(ids, i));
    moe_file_read(logits_path, MOST_BYTES, &read.npy, &failure);
    assert_no_error(&failure);
    json_object_put(facts);
    free(facts_path);
    free(logits_path);
    return read;
}

static bool compare_row(void *user, size_t position, const float *logits, size_t vocabulary) {
    fixture *self = user;
    const float *oracle =
        (const float *)(self->npy.data + self->npy.length) - (self->count - position) * vocabulary;
    double distance = 0, length = 0;
    for (size_t i = 0; i < vocabulary; i++) {
        double error = isfinite(logits[i]) ? fabs((double)logits[i] - oracle[i]) : INFINITY;
        self->worst_logit = fmax(self->worst_logit, error);
        distance += error * error;
        length += (double)oracle[i] * oracle[i];
    }
    self->worst_row = fmax(self->worst_row, sqrt(distance / length));
    return true;
}

static bool is_quantized(const moe_checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (!strstr("BF16 F32 I64", checkpoint->tensors[i].dtype))
            return true;
    return false;
}

static void score(fixture *self, const char *precision) {
    moe_error error;
    moe_options options = {.size = sizeof options,
                           .context = MOST_IDS,
                           .chunk = MOST_IDS,
                           .threads = 1,
                           .precision = precision,
                           .device = "cpu",
                           .draft = "off",
                           .no_look_ahead = true};
    moe_model *model = moe_model_open(self->model, MOE_FOR_RUNNING, NULL, &error);
    assert_no_error(&error);
    moe_model_load(model, &options, NULL, &error);
    assert_no_error(&error);
    moe_backend *backend = model->engine->machine.backend[MOE_TIER_HOST];
    moe_ops watched = *(spy.ops = backend->ops);
    watched.route = route;
    watched.select_rows = select_rows;
    backend->ops = &watched;

    self->quantized = is_quantized(model->checkpoint);
    self->worst_logit = self->worst_row = 0;
    moe_session *session = moe_session_new(model, NULL);
    moe_score_request request = {sizeof request, self->ids, self->count, compare_row, .user = self};
    moe_score(session, &request, &error);
    moe_session_free(session);
    backend->ops = spy.ops;
    moe_model_close(model);
    assert_no_error(&error);
}

static bool every_row_is_close(const char *folder) {
    fixture self = read_fixture(folder);
    score(&self, "f32");
    double exact = self.worst_logit;
    score(&self, "fast");
    double tolerance = self.quantized || spy.indexed ? QUANTIZED_TOLERANCE : FLOAT_TOLERANCE;
    print_message("%-32s f32 %.0e, worst row %.4f of %.2f, %zu of %zu routings overruled\n",
                  moe_base_name(folder), exact, self.worst_row, tolerance, spy.overruled,
                  spy.routings);
    bool close = exact <= F32_TOLERANCE && self.worst_row <= tolerance &&
                 spy.replayed == spy.record.length &&
                 (double)spy.overruled <= MOST_OVERRULED * (double)spy.routings;
    moe_buffer_free(&spy.record);
    memset(&spy, 0, sizeof spy);
    moe_buffer_free(&self.npy);
    free(self.model);
    return close;
}

static void every_row_of_every_fixture_is_close(void **state) {
    (void)state;
    glob_t found;
    assert_int_equal(glob(source_path("tests/fixtures/*/expected.npy"), 0, NULL, &found), 0);
    size_t failures = 0;
    for (char **folder = found.gl_pathv; *folder; folder++) {
        *strrchr(*folder, '/') = '\0';
        if (!every_row_is_close(*folder)) {
            print_error("%s is too far from its oracle\n", *folder);
            failures++;
        }
    }
    globfree(&found);
    assert_int_equal(failures, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_row_of_every_fixture_is_close)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
