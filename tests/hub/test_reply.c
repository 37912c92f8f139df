#include "support/testing.h"

#include "hub/reply.h"

static void content_range_outranks_content_length(void **state) {
    (void)state;
    moe_hub_reply reply = {0};
    moe_hub_reply_read(&reply, "Content-Length: 10");
    moe_hub_reply_read(&reply, "content-range: bytes 5000000000-5000000009/6000000000");
    moe_hub_reply_read(&reply, "Content-Length: 10");
    assert_int_equal(reply.first, 5000000000);
    assert_int_equal(reply.size, 6000000000);
    moe_hub_reply_read(&reply, "Content-Range: bytes 1-2/*");
    assert_int_equal(reply.size, 0);
    moe_hub_reply_read(&reply, "Content-Range: bytes */12");
    assert_int_equal(reply.first, UINT64_MAX);
}

static void only_the_next_link_counts(void **state) {
    (void)state;
    moe_hub_reply reply = {0};
    moe_hub_reply_read(&reply, "Link: <http://a/1>; rel=\"xet-auth\", <http://a/2");
    assert_null(reply.next_page.data);
    moe_hub_reply_read(&reply, "link: <http://a/1>, <http://a/3?b,c>; rel=\"next\", <x>; rel=last");
    assert_string_equal(reply.next_page.data, "http://a/3?b,c");
    moe_hub_reply_clear(&reply);
}

static void a_rate_limit_lifts_a_second_after_its_reset(void **state) {
    (void)state;
    moe_hub_reply reply = {0};
    moe_hub_reply_read(&reply, "RateLimit-Policy: \"fixed window\";\"resolvers\";q=3000;t=300");
    assert_int_equal(reply.reset_wait, 0);
    moe_hub_reply_read(&reply, "RateLimit: \"resolvers\";r=0;t=55");
    assert_int_equal(reply.reset_wait, 56);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(content_range_outranks_content_length),
        cmocka_unit_test(only_the_next_link_counts),
        cmocka_unit_test(a_rate_limit_lifts_a_second_after_its_reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
