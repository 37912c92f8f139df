// Two users of one prompt cache folder see each other's work without listing it every time.
#include "support/testing.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/platform.h"
#include "prompt_cache/tiers.h"

static char bytes[8];
static const moe_body BODY = {{{NULL, bytes, sizeof bytes}}};

static moe_cache_tiers open_tiers(const char *name) {
    return (moe_cache_tiers){.folder = moe_disk_open(scratch_path(name), "model", &(moe_error){0}),
                             .disk_limit = 2 * moe_disk_bytes(sizeof bytes)};
}

static moe_entry_label label_of(int32_t token) {
    return moe_entry_label_of((moe_cache_key){0}, MOE_ENTRY_CHECKPOINT, &token, 1);
}

static void put(moe_cache_tiers *tiers, int32_t token, int64_t seconds) {
    moe_entry_label label = label_of(token);
    moe_tiers_begin_puts(tiers);
    moe_tiers_put(tiers, &label, &BODY, seconds * 1000000000);
    moe_tiers_end_puts(tiers);
    assert_no_error(&tiers->trouble);
}

static bool has(moe_cache_tiers *tiers, int32_t token) {
    moe_entry_label label = label_of(token);
    moe_tiers_refresh(tiers);
    return moe_tiers_find(tiers, &label, &(size_t){0});
}

static void the_folder_is_listed_only_when_its_time_has_changed(void **state) {
    (void)state;
    moe_cache_tiers one = open_tiers("listed"), other = open_tiers("listed");
    put(&one, 1, 100);
    struct stat before;
    assert_int_equal(stat(scratch_path("listed"), &before), 0);
    assert_true(has(&other, 1));
    put(&other, 2, 100);
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, moe_times_of(&before).modified};
    assert_int_equal(utimensat(AT_FDCWD, scratch_path("listed"), times, 0), 0);
    assert_false(has(&one, 2));
    scratch_text("listed/notes.txt", "");
    assert_true(has(&one, 2));
    moe_tiers_free(&one);
    moe_tiers_free(&other);
}

static void an_entry_that_the_other_used_is_not_evicted(void **state) {
    (void)state;
    moe_cache_tiers one = open_tiers("used"), other = open_tiers("used");
    put(&one, 1, 100);
    put(&one, 2, 200);
    put(&other, 1, 300);
    put(&one, 3, 400);
    assert_true(has(&other, 1) && !has(&other, 2) && has(&other, 3));
    moe_tiers_free(&one);
    moe_tiers_free(&other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_folder_is_listed_only_when_its_time_has_changed),
        cmocka_unit_test(an_entry_that_the_other_used_is_not_evicted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
