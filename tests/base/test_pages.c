#include "support/testing.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/platform.h"

// open(2) forbids a fork while direct reads go to memory that the child would inherit.
static void a_child_does_not_inherit_them(void **state) {
    (void)state;
#ifndef __linux__
    skip();
#endif
    char *pages = moe_map_pages(1);
    assert_non_null(pages);
    pid_t child = fork();
    if (!child)
        _exit(msync(pages, 1, MS_ASYNC) == 0);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(msync(pages, 1, MS_ASYNC), 0);
    moe_unmap_pages(pages, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_child_does_not_inherit_them)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
