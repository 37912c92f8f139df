#include "hub/client.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/platform.h"
#include "hub/reply.h"
#include "hub/settings.h"

enum {
    MAX_RETRIES = 5,
    MAX_BACKOFF = 8, // seconds
    MAX_WAIT = 900,  // seconds; the hub's rate limits lift within 300
    MAX_REDIRECTS = 20,
    MAX_DOCUMENT_BYTES = 16 << 20,
    RECEIVE_BYTES = 512 << 10,
    POLL_MILLISECONDS = 100,
};

struct moe_hub_client {
    moe_hub_settings settings;
    moe_progress progress;
    const char *origin, *page;
    CURLM *multi; // its loop can stop at any moment, and it keeps connections open
    CURL *easy;
    bool reached; // a request has gone out, so a failure to connect is worth retrying
    moe_arena arena;
};

typedef struct {
    moe_hub_client *client;
    moe_fault *fault;

    moe_buffer *document; // or NULL for a range of a file
    uint64_t file_size, next, end;
    moe_sink *sink;
    void *context;

    moe_hub_reply reply; // to the latest request
    uint64_t received;   // of its body
    bool on_hub;
    double last_heard;
} transfer;

void moe_hub_escape(moe_buffer *address, const char *text, size_t length) {
    char *escaped = curl_easy_escape(NULL, text, (int)length);
    if (escaped)
        moe_buffer_text(address, escaped);
    address->failed |= !escaped;
    curl_free(escaped);
}

bool moe_hub_wait(double seconds, const char *why, const moe_progress *progress, moe_fault *fault) {
    for (double end = moe_now() + seconds; moe_now() < end; poll(NULL, 0, POLL_MILLISECONDS))
        if (!moe_progress_report(progress, why, 0, 0, fault))
            return false;
    return true;
}

// Writes scheme://host:port. False unless it is a web address.
static bool find_origin(const char *url, moe_buffer *origin) {
    CURLU *parsed = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    origin->failed |= !parsed;
    bool ok = parsed && !curl_url_set(parsed, CURLUPART_URL, url, 0) &&
              !curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) &&
              (strcmp(scheme, "https") == 0 || strcmp(scheme, "http") == 0) &&
              !curl_url_get(parsed, CURLUPART_HOST, &host, 0) &&
              !curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT);
    if (ok)
        moe_buffer_printf(origin, "%s://%s:%s", scheme, host, port);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
    return ok && !origin->failed;
}

static bool has_content(const moe_hub_reply *reply) {
    return reply->status == 200 || reply->status == 206;
}

static size_t on_header(char *bytes, size_t size, size_t count, void *context) {
    transfer *t = context;
    moe_buffer line = {0};
    moe_buffer_append(&line, bytes, size * count);
    if (line.failed)
        return moe_fail_memory(t->fault);
    moe_buffer_truncate(&line, strcspn(line.data, "\r\n"));
    if (strncmp(line.data, "HTTP/", 5) == 0) // a proxy's reply may come before the server's
        moe_hub_reply_clear(&t->reply);
    moe_hub_reply_read(&t->reply, line.data);
    moe_buffer_free(&line);
    curl_easy_getinfo(t->client->easy, CURLINFO_RESPONSE_CODE, &t->reply.status);
    t->last_heard = moe_now();
    return size * count;
}

// Content-Range, not the status, tells where a body starts: some servers honour Range and still
// answer 200. Others ignore it, and then what precedes the range is thrown away.
static bool take_range(transfer *t, const char *bytes, size_t length) {
    const moe_hub_reply *reply = &t->reply;
    if (reply->first > t->next || (reply->status == 206 && !reply->ranged))
        return moe_fail(t->fault, MOE_FAULT_NETWORK,
                        "the server sent other bytes than were asked for; check HF_ENDPOINT and "
                        "any proxy");
    if (reply->size && reply->size != t->file_size)
        return moe_fail(t->fault, MOE_FAULT_NETWORK,
                        "the server has %" PRIu64 " bytes where the listing says %" PRIu64
                        "; check HF_ENDPOINT and any proxy",
                        reply->size, t->file_size);
    size_t skipped = moe_min(t->next - (reply->first + t->received), length);
    size_t taken = moe_min(t->end - t->next, length - skipped);
    if (taken && !t->sink(t->context, bytes + skipped, taken, t->fault))
        return false;
    t->next += taken;
    return skipped + taken == length;
}

static bool take(transfer *t, const char *bytes, size_t length) {
    if (has_content(&t->reply) && !t->document)
        return take_range(t, bytes, length);
    if (t->received + length > MAX_DOCUMENT_BYTES)
        return moe_fail(t->fault, MOE_FAULT_NETWORK,
                        "the server's answer is absurdly long; check HF_ENDPOINT");
    if (has_content(&t->reply))
        moe_buffer_append(t->document, bytes, length);
    return true;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context) {
    transfer *t = context;
    bool more = take(t, bytes, size * count);
    t->received += size * count;
    t->last_heard = moe_now(); // after the sink, whose time is not the server's silence
    return more ? size * count : 0;
}

static CURLcode perform(transfer *t) {
    moe_hub_client *client = t->client;
    if (curl_multi_add_handle(client->multi, client->easy))
        return CURLE_OUT_OF_MEMORY;
    t->last_heard = moe_now();
    CURLcode result = CURLE_RECV_ERROR;
    for (int running, queued; !curl_multi_perform(client->multi, &running);) {
        const CURLMsg *done = curl_multi_info_read(client->multi, &queued);
        if (done || moe_now() - t->last_heard > client->settings.timeout) {
            result = done ? done->data.result : CURLE_OPERATION_TIMEDOUT;
            break;
        }
        if (!moe_progress_report(&client->progress, "contacting the hub", 0, 0, t->fault) ||
            curl_multi_poll(client->multi, NULL, 0, POLL_MILLISECONDS, NULL))
            break;
    }
    long sent = 0;
    curl_easy_getinfo(client->easy, CURLINFO_REQUEST_SIZE, &sent);
    client->reached |= sent > 0;
    curl_multi_remove_handle(client->multi, client->easy);
    return result;
}

// One request. Only the endpoint's own origin is shown the token.
static CURLcode request(transfer *t, const char *url) {
    const moe_hub_settings *settings = &t->client->settings;
    moe_buffer origin = {0};
    bool web = find_origin(url, &origin);
    t->on_hub = web && strcmp(origin.data, t->client->origin) == 0;
    bool starved = origin.failed;
    moe_buffer_free(&origin);
    if (starved)
        return CURLE_OUT_OF_MEMORY;
    if (!web) {
        moe_fault_record(t->fault, MOE_FAULT_NETWORK,
                         "the server points to %s, which is no web address; check HF_ENDPOINT",
                         url);
        return CURLE_URL_MALFORMAT;
    }
    moe_hub_reply_clear(&t->reply);
    t->received = 0;
    if (t->document)
        moe_buffer_truncate(t->document, 0);

    char range[48];
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, t->next, t->end - 1);
    CURL *easy = t->client->easy;
    if (curl_easy_setopt(easy, CURLOPT_URL, url) ||
        curl_easy_setopt(easy, CURLOPT_RANGE, t->end - t->next < t->file_size ? range : NULL) ||
        curl_easy_setopt(easy, CURLOPT_XOAUTH2_BEARER, t->on_hub ? settings->token : NULL) ||
        curl_easy_setopt(easy, CURLOPT_HEADERDATA, t) ||
        curl_easy_setopt(easy, CURLOPT_WRITEDATA, t))
        return CURLE_OUT_OF_MEMORY;
    return perform(t);
}

static CURLcode follow(transfer *t, const char *address) {
    moe_buffer url = {0};
    moe_buffer_printf(&url, "%s%s", *address == '/' ? t->client->settings.endpoint : "", address);
    CURLcode result = CURLE_TOO_MANY_REDIRECTS;
    for (int hop = 0; hop <= MAX_REDIRECTS; hop++) {
        CURLcode code = url.failed ? CURLE_OUT_OF_MEMORY : request(t, url.data);
        char *target = NULL;
        curl_easy_getinfo(t->client->easy, CURLINFO_REDIRECT_URL, &target);
        if (code || !target || t->reply.status / 100 != 3) {
            result = code;
            break;
        }
        moe_buffer_truncate(&url, 0);
        moe_buffer_text(&url, target);
    }
    moe_buffer_free(&url);
    return result;
}

static bool worth_retrying(const transfer *t, CURLcode code) {
    long status = t->reply.status;
    if (strcmp(t->reply.error_code, "EgressLimitReached") == 0)
        return false;
    if (code)
        return t->client->reached && code != CURLE_PEER_FAILED_VERIFICATION &&
               code != CURLE_TOO_MANY_REDIRECTS;
    // A signed address expires, and the next attempt asks the hub for a fresh one.
    return has_content(&t->reply) || status == 408 || status == 429 || status == 500 ||
           (status >= 502 && status <= 504) || (status == 403 && !t->on_hub);
}

static double seconds_to_wait(const transfer *t, int retries) {
    curl_off_t retry_after = 0;
    curl_easy_getinfo(t->client->easy, CURLINFO_RETRY_AFTER, &retry_after);
    if (t->reply.status == 429 && t->reply.reset_wait)
        return (double)t->reply.reset_wait;
    return retry_after > 0 ? (double)retry_after : fmin(1 << retries, MAX_BACKOFF);
}

static bool give_up(const transfer *t, CURLcode code) {
    const moe_hub_client *client = t->client;
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return moe_fail(t->fault, MOE_FAULT_NETWORK,
                        "cannot trust %s: %s; set SSL_CERT_FILE to the certificates to trust",
                        client->settings.endpoint, curl_easy_strerror(code));
    if (!client->reached)
        return moe_fail(t->fault, MOE_FAULT_NETWORK,
                        "cannot reach %s: %s; check the network, or name a local copy",
                        client->settings.endpoint, curl_easy_strerror(code));
    if (code || has_content(&t->reply))
        return moe_fail(t->fault, MOE_FAULT_NETWORK,
                        "the download keeps failing: %s; run the command again to resume it",
                        curl_easy_strerror(code ? code : CURLE_PARTIAL_FILE));
    moe_hub_reply_explain(&t->reply, client->page, client->settings.token, t->fault);
    return false;
}

static bool complete(transfer *t, const char *address) {
    for (int retries = 0;;) {
        uint64_t start = t->next;
        CURLcode code = follow(t, address);
        if (moe_failed(t->fault))
            return false;
        if (code == CURLE_OUT_OF_MEMORY)
            return moe_fail_memory(t->fault);
        if (t->document ? !code && has_content(&t->reply) : t->next == t->end)
            return true;
        if (t->next > start) { // a connection that delivers is worth reopening at once
            retries = 0;
            continue;
        }
        double wait = seconds_to_wait(t, retries);
        if (!worth_retrying(t, code) || retries++ == MAX_RETRIES || wait > MAX_WAIT)
            return give_up(t, code);
        const char *why = t->reply.status == 429 ? "waiting out the hub's rate limit"
                                                 : "waiting to try the hub again";
        if (!moe_hub_wait(wait, why, &t->client->progress, t->fault))
            return false;
    }
}

bool moe_hub_client_document(moe_hub_client *client, const char *address, moe_buffer *body,
                             moe_buffer *next_page, moe_fault *fault) {
    transfer t = {.client = client, .fault = fault, .document = body};
    bool ok = complete(&t, address);
    moe_buffer_free(next_page);
    *next_page = t.reply.next_page;
    return ok && (!(body->failed || next_page->failed) || moe_fail_memory(fault));
}

bool moe_hub_client_range(moe_hub_client *client, const char *address, uint64_t file_size,
                          uint64_t offset, uint64_t length, moe_sink *sink, void *context,
                          moe_fault *fault) {
    transfer t = {.client = client,
                  .fault = fault,
                  .file_size = file_size,
                  .next = offset,
                  .end = offset + length,
                  .sink = sink,
                  .context = context};
    bool ok = !length || complete(&t, address);
    moe_hub_reply_clear(&t.reply);
    return ok;
}

void moe_hub_client_gated(const moe_hub_client *client, moe_fault *fault) {
    moe_hub_reply reply = {.error_code = "GatedRepo"};
    moe_hub_reply_explain(&reply, client->page, client->settings.token, fault);
}

static bool start_curl(moe_hub_client *client) {
    CURL *easy = client->easy = curl_easy_init();
    client->multi = curl_multi_init();
    const char *ca_bundle = client->settings.ca_bundle, *ca_folder = client->settings.ca_folder;
    return easy && client->multi && !curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L) &&
           !curl_easy_setopt(easy, CURLOPT_USERAGENT, "moestream/" MOE_VERSION_TEXT) &&
           !curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, "identity") &&
           !curl_easy_setopt(easy, CURLOPT_HTTPAUTH, CURLAUTH_BEARER) &&
           !curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES) &&
           !curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header) &&
           !curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body) &&
           !(ca_bundle && curl_easy_setopt(easy, CURLOPT_CAINFO, ca_bundle)) &&
           // Not every TLS library reads folders, which is no reason to stop.
           !(ca_folder && curl_easy_setopt(easy, CURLOPT_CAPATH, ca_folder) == CURLE_OUT_OF_MEMORY);
}

static bool set_up(moe_hub_client *client, const char *repository, moe_fault *fault) {
    if (moe_hub_offline())
        return moe_fail(fault, MOE_FAULT_NETWORK,
                        "this needs a download, but %s is set; unset it, or name a local copy",
                        moe_hub_offline());
    if (!moe_hub_settings_read(&client->settings, &client->arena, fault))
        return false;
    const char *endpoint = client->settings.endpoint;
    moe_buffer origin = {0};
    bool web = find_origin(endpoint, &origin);
    if (origin.failed)
        return moe_fail_memory(fault);
    if (!web)
        return moe_fail(fault, MOE_FAULT_ARGUMENT,
                        "HF_ENDPOINT is \"%s\"; it must be an https:// or http:// address",
                        endpoint);
    client->origin = moe_arena_text(&client->arena, origin.data, origin.length);
    client->page = moe_arena_printf(&client->arena, "%s/%s", endpoint, repository);
    moe_buffer_free(&origin);
    return (client->origin && client->page && start_curl(client)) || moe_fail_memory(fault);
}

moe_hub_client *moe_hub_client_open(const char *repository, const moe_progress *progress,
                                    moe_fault *fault) {
    moe_hub_client *client = calloc(1, sizeof *client);
    if (client && progress)
        client->progress = *progress;
    if (client ? set_up(client, repository, fault) : moe_fail_memory(fault))
        return client;
    moe_hub_client_close(client);
    return NULL;
}

void moe_hub_client_close(moe_hub_client *client) {
    if (!client)
        return;
    curl_easy_cleanup(client->easy);
    curl_multi_cleanup(client->multi);
    moe_arena_free(&client->arena);
    free(client);
}
