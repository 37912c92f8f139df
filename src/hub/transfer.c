#include "hub/transfer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "base/platform.h"

enum {
    MAX_RETRIES = 5,
    MAX_BACKOFF = 8, // seconds
    MAX_WAIT = 900,  // seconds; the hub's rate limits lift within 300
    MAX_REDIRECTS = 20,
    MAX_DOCUMENT_BYTES = 16 << 20,
    RECEIVE_BYTES = 256 << 10,
};

bool moe_hub_origin(const char *url, moe_buffer *origin) {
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

static size_t on_header(char *bytes, size_t size, size_t count, void *context) {
    moe_hub_transfer *t = context;
    moe_buffer line = {0};
    moe_buffer_append(&line, bytes, size * count);
    if (line.failed)
        return moe_fail_memory(t->error);
    moe_buffer_truncate(&line, strcspn(line.data, "\r\n"));
    if (strncmp(line.data, "HTTP/", 5) == 0) // a proxy's reply may come before the server's
        moe_hub_reply_clear(&t->reply);
    moe_hub_reply_read(&t->reply, line.data);
    moe_buffer_free(&line);
    curl_easy_getinfo(t->easy, CURLINFO_RESPONSE_CODE, &t->reply.status);
    t->last_heard = moe_now();
    return size * count;
}

static void remember_target(const moe_hub_transfer *t) {
    moe_hub_client *client = t->client;
    char *url = NULL;
    if (t->went_straight)
        client->reuse = MOE_REUSE_WORKS;
    if (!t->redirects || curl_easy_getinfo(t->easy, CURLINFO_EFFECTIVE_URL, &url) || !url)
        return;
    moe_buffer_free(&client->redirected);
    moe_buffer_free(&client->target);
    moe_buffer_text(&client->target, url);
    if (!client->target.failed)
        moe_buffer_text(&client->redirected, t->address);
}

// Content-Range, not the status, tells where a body starts: some servers honour Range and still
// answer 200. Others ignore it, and then what precedes the range is thrown away.
static bool take_range(moe_hub_transfer *t, const char *bytes, size_t length) {
    const moe_hub_reply *reply = &t->reply;
    if (reply->first > t->next || (reply->status == 206 && !reply->ranged))
        return moe_fail(t->error, MOE_ERROR_NETWORK,
                        "the server sent other bytes than were asked for; check HF_ENDPOINT and "
                        "any proxy");
    if (reply->size && reply->size != t->file_size)
        return moe_fail(t->error, MOE_ERROR_NETWORK,
                        "the server has %" PRIu64 " bytes where the listing says %" PRIu64
                        "; check HF_ENDPOINT and any proxy",
                        reply->size, t->file_size);
    if (!t->received)
        remember_target(t);
    if (!reply->ranged)
        t->end = t->limit;
    size_t skipped = moe_min(t->next - (reply->first + t->received), length);
    size_t taken = moe_min(t->end - t->next, length - skipped);
    moe_buffer_append(&t->body, bytes + skipped, taken);
    if (t->body.failed)
        return moe_fail_memory(t->error);
    t->next += taken;
    return skipped + taken == length;
}

static bool take(moe_hub_transfer *t, const char *bytes, size_t length) {
    bool content = moe_hub_reply_has_content(&t->reply);
    if (content && t->file_size)
        return take_range(t, bytes, length);
    if (t->received + length > MAX_DOCUMENT_BYTES)
        return moe_fail(t->error, MOE_ERROR_NETWORK,
                        "the server's answer is absurdly long; check HF_ENDPOINT");
    if (content)
        moe_buffer_append(&t->body, bytes, length);
    return !t->body.failed || moe_fail_memory(t->error);
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context) {
    moe_hub_transfer *t = context;
    bool more = take(t, bytes, size * count);
    t->received += size * count;
    t->last_heard = moe_now();
    return more ? size * count : 0;
}

bool moe_hub_transfer_prepare(CURL *easy, const moe_hub_settings *settings) {
    const char *ca_bundle = settings->ca_bundle, *ca_folder = settings->ca_folder;
    return !curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L) &&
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

static bool set_request(moe_hub_transfer *t, const char *url) {
    char range[48];
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, t->next, t->end - 1);
    const char *token = t->on_hub ? t->client->settings.token : NULL;
    return !curl_easy_setopt(t->easy, CURLOPT_URL, url) &&
           // Even for a whole file: the CDN refuses a large one without.
           !curl_easy_setopt(t->easy, CURLOPT_RANGE, t->file_size ? range : NULL) &&
           !curl_easy_setopt(t->easy, CURLOPT_XOAUTH2_BEARER, token) &&
           !curl_easy_setopt(t->easy, CURLOPT_HEADERDATA, t) &&
           !curl_easy_setopt(t->easy, CURLOPT_WRITEDATA, t);
}

// One request. Only the endpoint's own origin is shown the token.
static void request(moe_hub_transfer *t, const char *start, const char *rest) {
    moe_buffer url = {0}, origin = {0};
    moe_buffer_printf(&url, "%s%s", start, rest);
    bool web = !url.failed && moe_hub_origin(url.data, &origin);
    t->on_hub = web && strcmp(origin.data, t->client->origin) == 0;
    moe_hub_reply_clear(&t->reply);
    t->received = 0;
    t->last_heard = moe_now();
    if (!t->file_size)
        moe_buffer_truncate(&t->body, 0);
    if (!web && !url.failed && !origin.failed)
        moe_fail(t->error, MOE_ERROR_NETWORK,
                 "the server points to %s, which is no web address; check HF_ENDPOINT", url.data);
    else if (web && set_request(t, url.data) && !curl_multi_add_handle(t->client->multi, t->easy))
        t->state = MOE_TRANSFER_RUNNING;
    else
        moe_fail_memory(t->error);
    moe_buffer_free(&url);
    moe_buffer_free(&origin);
}

// A signed address expires, so a retry asks the hub for a fresh one.
static void attempt(moe_hub_transfer *t) {
    const moe_hub_client *client = t->client;
    t->redirects = 0;
    t->next_at_start = t->next;
    t->went_straight = !t->retries && client->reuse != MOE_REUSE_FAILS &&
                       client->redirected.length &&
                       strcmp(client->redirected.data, t->address) == 0;
    if (t->went_straight)
        request(t, client->target.data, "");
    else
        request(t, *t->address == '/' ? client->settings.endpoint : "", t->address);
}

void moe_hub_transfer_start(moe_hub_transfer *transfer) {
    transfer->retries = 0;
    attempt(transfer);
}

static bool worth_retrying(const moe_hub_transfer *t, CURLcode code) {
    long status = t->reply.status;
    if (strcmp(t->reply.error_code, "EgressLimitReached") == 0)
        return false;
    if (code)
        return t->client->reached && code != CURLE_PEER_FAILED_VERIFICATION &&
               code != CURLE_TOO_MANY_REDIRECTS;
    return moe_hub_reply_has_content(&t->reply) || status == 408 || status == 429 ||
           status == 500 || (status >= 502 && status <= 504) || (status == 403 && !t->on_hub);
}

static double seconds_to_wait(const moe_hub_transfer *t) {
    curl_off_t retry_after = 0;
    curl_easy_getinfo(t->easy, CURLINFO_RETRY_AFTER, &retry_after);
    if (t->reply.status == 429 && t->reply.reset_wait)
        return (double)t->reply.reset_wait;
    return retry_after > 0 ? (double)retry_after : fmin(1 << t->retries, MAX_BACKOFF);
}

static void give_up(const moe_hub_transfer *t, CURLcode code) {
    moe_hub_client *client = t->client;
    client->lacked_revision = moe_hub_reply_lacks_revision(&t->reply);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        moe_fail(t->error, MOE_ERROR_NETWORK,
                 "cannot trust %s: %s; set SSL_CERT_FILE to the certificates to trust",
                 client->settings.endpoint, curl_easy_strerror(code));
    else if (!client->reached)
        moe_fail(t->error, MOE_ERROR_NETWORK,
                 "cannot reach %s: %s; check the network, or name a local copy",
                 client->settings.endpoint, curl_easy_strerror(code));
    else if (code || moe_hub_reply_has_content(&t->reply))
        moe_fail(t->error, MOE_ERROR_NETWORK,
                 "the download keeps failing: %s; run the command again to resume it",
                 curl_easy_strerror(code ? code : CURLE_PARTIAL_FILE));
    else
        moe_hub_reply_explain(&t->reply, client->page, client->settings.token, t->error);
}

static void retry(moe_hub_transfer *t, CURLcode code) {
    moe_hub_client *client = t->client;
    double wait = seconds_to_wait(t);
    if (t->next > t->next_at_start) { // a connection that delivers is worth reopening at once
        moe_hub_transfer_start(t);
    } else if (t->went_straight && t->reply.status / 100 == 4 && t->reply.status != 429) {
        client->reuse = client->reuse == MOE_REUSE_WORKS ? MOE_REUSE_WORKS : MOE_REUSE_FAILS;
        moe_buffer_free(&client->redirected);
        attempt(t);
    } else if (!worth_retrying(t, code) || t->retries++ == MAX_RETRIES || wait > MAX_WAIT) {
        give_up(t, code);
    } else {
        t->state = MOE_TRANSFER_WAITING;
        t->retry_at = moe_now() + wait;
    }
}

static void end_request(moe_hub_transfer *t, CURLcode code) {
    long sent = 0;
    char *target = NULL;
    curl_easy_getinfo(t->easy, CURLINFO_REQUEST_SIZE, &sent);
    t->client->reached |= sent > 0;
    curl_multi_remove_handle(t->client->multi, t->easy);
    t->state = MOE_TRANSFER_IDLE;
    curl_easy_getinfo(t->easy, CURLINFO_REDIRECT_URL, &target);
    bool redirected = !code && target && t->reply.status / 100 == 3;
    if (code == CURLE_OUT_OF_MEMORY)
        moe_fail_memory(t->error);
    if (moe_failed(t->error))
        return;
    if (t->file_size ? t->next == t->end : !code && moe_hub_reply_has_content(&t->reply))
        t->state = MOE_TRANSFER_DONE;
    else if (redirected && t->redirects++ < MAX_REDIRECTS)
        request(t, target, "");
    else
        retry(t, redirected ? CURLE_TOO_MANY_REDIRECTS : code);
}

// Silence is judged only after the sockets have been read, so the caller's own time is none.
void moe_hub_transfers_advance(moe_hub_transfer *transfers, size_t count) {
    moe_hub_client *client = transfers->client;
    moe_hub_transfer *end = transfers + count;
    int number;
    if (curl_multi_poll(client->multi, NULL, 0, MOE_HUB_POLL_MILLISECONDS, NULL) ||
        curl_multi_perform(client->multi, &number))
        moe_fail_memory(transfers->error);
    for (const CURLMsg *done; (done = curl_multi_info_read(client->multi, &number));)
        for (moe_hub_transfer *t = transfers; t < end; t++)
            if (t->easy == done->easy_handle) {
                end_request(t, done->data.result);
                break;
            }
    const char *doing = "contacting the hub";
    for (moe_hub_transfer *t = transfers; t < end && !moe_failed(t->error); t++) {
        if (t->state == MOE_TRANSFER_RUNNING &&
            moe_now() - t->last_heard > client->settings.timeout)
            end_request(t, CURLE_OPERATION_TIMEDOUT);
        else if (t->state == MOE_TRANSFER_WAITING && moe_now() >= t->retry_at)
            attempt(t);
        else if (t->state == MOE_TRANSFER_WAITING)
            doing = t->reply.status == 429 ? "waiting out the hub's rate limit"
                                           : "waiting to try the hub again";
    }
    moe_progress_report(&client->progress, doing, 0, 0, transfers->error);
}

void moe_hub_transfer_free(moe_hub_transfer *transfer) {
    if (transfer->state == MOE_TRANSFER_RUNNING)
        curl_multi_remove_handle(transfer->client->multi, transfer->easy);
    moe_hub_reply_clear(&transfer->reply);
    moe_buffer_free(&transfer->body);
}
