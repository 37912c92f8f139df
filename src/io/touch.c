#include "io/touch.h"

#include "base/numbers.h"
#include "base/platform.h"

typedef struct {
    char *memory;
    size_t bytes;
} stretch;

void moe_touch(char *memory, size_t bytes) {
    for (size_t at = 0; at < bytes; at += MOE_DIRECT_ALIGNMENT)
        *(volatile char *)(memory + at) = 0;
}

static void touch_huge_page(void *context, size_t index, size_t thread) {
    (void)thread;
    const stretch *whole = context;
    size_t start = index * MOE_HUGE_PAGE;
    moe_touch(whole->memory + start, moe_min(MOE_HUGE_PAGE, whole->bytes - start));
}

void moe_touch_together(moe_pool *pool, char *memory, size_t bytes) {
    moe_pool_run(pool, moe_ceil_div(bytes, MOE_HUGE_PAGE), touch_huge_page,
                 &(stretch){memory, bytes});
}
