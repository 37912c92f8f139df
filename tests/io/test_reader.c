#include "support/testing.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "io/reader.h"

// Not a whole number of blocks, and long enough to be cut into several pieces.
enum { FILE_BYTES = (9 << 20) + 1234, READS = 12 };

static const moe_io_method METHODS[] = {MOE_IO_AUTO, MOE_IO_PREAD, MOE_IO_BUFFERED};
static char contents[FILE_BYTES];

// Takes the place of the C library's, to give short counts as FUSE and network file systems may.
static atomic_size_t most_per_read = SIZE_MAX;

ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset) {
    return syscall(SYS_pread64, fd, buf, moe_min(nbytes, most_per_read), offset);
}

static const char *fresh_file(void) {
    uint64_t seed = 1;
    for (size_t i = 0; i + 8 <= FILE_BYTES; i += 8)
        memcpy(contents + i, &(uint64_t){random_bits(&seed)}, 8);
    return scratch_file("data", contents, FILE_BYTES);
}

static moe_io_queues queues = MOE_IO_QUEUES_INITIALIZER;

static moe_reader *open_reader(const char *path, moe_io_method method) {
    moe_error error = {0};
    moe_reader *reader = moe_reader_open(&queues, &path, 1, method, &error);
    assert_no_error(&error);
    return reader;
}

static void aim(moe_read *read, size_t offset, size_t bytes) {
    moe_range range = moe_range_around(0, offset, bytes);
    range.to = aligned_alloc(MOE_DIRECT_ALIGNMENT, moe_range_room(range));
    read->ranges[read->count++] = range;
}

static void finish(moe_reader *reader, moe_read *read, bool dropped) {
    moe_error error = {0};
    assert_int_equal(moe_reader_wait(reader, read, &error), !dropped);
    for (moe_range *range = read->ranges; range < read->ranges + read->count; range++) {
        if (!dropped)
            assert_memory_equal(range->to, contents + range->offset, range->bytes);
        free(range->to);
    }
}

static void check_mixed_reads(moe_reader *reader) {
    uint64_t seed = 2;
    moe_read reads[READS] = {0};
    bool dropped[READS] = {0};
    for (size_t i = 0; i < READS; i++) {
        size_t offset = random_bits(&seed) % (FILE_BYTES / 2);
        aim(&reads[i], offset, 1 + random_bits(&seed) % (FILE_BYTES / 2));
        aim(&reads[i], FILE_BYTES - 1 - i * 999, 1 + i * 999);
        moe_reader_submit(reader, &reads[i], i % 3 == 0);
    }
    for (size_t i = 0; i < READS; i++)
        if (i % 4 == 1)
            moe_reader_hurry(reader, &reads[i]);
        else if (i % 4 == 2)
            dropped[i] = moe_reader_cancel(reader, &reads[i]);
    for (size_t i = 0; i < READS; i++)
        finish(reader, &reads[i], dropped[i]);
    moe_reader_close(reader);
}

static void every_method_delivers_the_bytes(void **state) {
    (void)state;
    const char *path = fresh_file();
    for (size_t m = 0; m < MOE_COUNT(METHODS); m++)
        check_mixed_reads(open_reader(path, METHODS[m]));
}

static void *check_on_a_thread(void *reader) {
    check_mixed_reads(reader);
    return NULL;
}

static void readers_come_and_go_on_one_queue(void **state) {
    (void)state;
    const char *path = fresh_file();
    for (size_t m = 0; m < MOE_COUNT(METHODS); m++) {
        moe_reader *first = open_reader(path, METHODS[m]), *second = open_reader(path, METHODS[m]);
        assert_true(!queues.uring != !queues.pread);
        pthread_t other;
        assert_int_equal(pthread_create(&other, NULL, check_on_a_thread, second), 0);
        check_mixed_reads(first);
        check_mixed_reads(open_reader(path, METHODS[m]));
        pthread_join(other, NULL);
        assert_true(!queues.uring && !queues.pread);
    }
}

static void a_file_cut_while_open_is_named(void **state) {
    (void)state;
    const off_t cuts[] = {0, 8192, 3000001};
    for (size_t i = 0; i < MOE_COUNT(METHODS) * MOE_COUNT(cuts); i++) {
        const char *path = fresh_file();
        moe_reader *reader = open_reader(path, METHODS[i % MOE_COUNT(METHODS)]);
        assert_int_equal(truncate(path, cuts[i / MOE_COUNT(METHODS)]), 0);
        moe_read read = {0};
        moe_error error = {0};
        aim(&read, 5, 3000000);
        moe_reader_submit(reader, &read, true);
        assert_false(moe_reader_wait(reader, &read, &error));
        assert_error_says(&error, "data was cut short");
        free(read.ranges[0].to);
        moe_reader_close(reader);
    }
}

static void short_reads_stay_inside_their_room(void **state) {
    (void)state;
    enum { ROOM = 2 * MOE_DIRECT_ALIGNMENT };
    static _Alignas(MOE_DIRECT_ALIGNMENT) char memory[2 * ROOM];
    static const char untouched[ROOM];
    moe_reader *reader = open_reader(fresh_file(), MOE_IO_BUFFERED);
    moe_read read = {.ranges = {{.bytes = ROOM, .to = memory}}, .count = 1};
    most_per_read = 5000;
    moe_reader_submit(reader, &read, true);
    bool arrived = moe_reader_wait(reader, &read, &(moe_error){0});
    most_per_read = SIZE_MAX;
    moe_reader_close(reader);
    assert_true(arrived);
    assert_memory_equal(memory, contents, ROOM);
    assert_memory_equal(memory + ROOM, untouched, ROOM);
}

// As Docker's default profile does. It cannot be undone, so this test comes last.
static void where_io_uring_is_forbidden_threads_read(void **state) {
    (void)state;
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_setup, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {MOE_COUNT(rules), rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        skip();
    moe_reader *reader = open_reader(fresh_file(), MOE_IO_AUTO);
    assert_string_not_equal(moe_reader_method(reader), "io_uring");
    check_mixed_reads(reader);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_method_delivers_the_bytes),
        cmocka_unit_test(readers_come_and_go_on_one_queue),
        cmocka_unit_test(a_file_cut_while_open_is_named),
        cmocka_unit_test(short_reads_stay_inside_their_room),
        cmocka_unit_test(where_io_uring_is_forbidden_threads_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
