#include "hub/remote.h"

#include <string.h>

#include "hub/choice.h"

enum { MAX_PAGES = 2000 };

void moe_hub_blame(moe_error *error, const char *name) {
    if (error->status != MOE_ERROR_CANCELLED)
        moe_error_prefix(error, "%s", name);
}

static bool fail_foreign(moe_error *error) {
    return moe_fail(error, MOE_ERROR_NETWORK,
                    "the server does not answer as the hub does; check HF_ENDPOINT and any proxy");
}

// The JSON at `address`, which then becomes that of the next page, or empty.
static json_object *get_json(moe_hub_remote *remote, moe_buffer *address, moe_error *error) {
    moe_buffer body = {0}, next_page = {0};
    json_object *value = NULL;
    if ((!address->failed || moe_fail_memory(error)) &&
        moe_hub_client_document(remote->client, address->data, &body, &next_page, error) &&
        !(value = moe_json_take(body.data, body.length, &(size_t){0}, error)))
        fail_foreign(error);
    moe_buffer_free(&body);
    moe_buffer_free(address);
    *address = next_page;
    return value;
}

static bool pin_revision(moe_hub_remote *remote, const char *revision, moe_error *error) {
    moe_buffer address = {0};
    moe_buffer_printf(&address, "/api/models/%s/revision/", remote->id.repository);
    moe_hub_escape(&address, revision, strlen(revision));
    json_object *model = get_json(remote, &address, error);
    const char *commit = moe_json_text(model, "sha");
    bool ok = moe_hub_is_hash(commit, MOE_SHA1_DIGITS) || fail_foreign(error);
    if (ok)
        memcpy(remote->commit, commit, sizeof remote->commit);
    json_object_put(model);
    moe_buffer_free(&address);
    return ok;
}

// Only a commit that is gone is given up. After a passing failure, a newer one would void the work
// that was done with it.
static bool pin(moe_hub_remote *remote, const char *commit, moe_error *error) {
    moe_error attempt = {0};
    if (commit && pin_revision(remote, commit, &attempt))
        return true;
    if (commit && !moe_hub_client_lacked_revision(remote->client))
        return moe_fail(error, attempt.status, "%s", attempt.message);
    return pin_revision(remote, remote->id.revision, error);
}

static bool list(moe_hub_remote *remote, moe_error *error) {
    moe_buffer address = {0};
    moe_buffer_printf(&address, "/api/models/%s/tree/%s?recursive=true", remote->id.repository,
                      remote->commit);
    remote->tree = moe_hub_tree_new();
    bool ok = (remote->tree && !address.failed) || moe_fail_memory(error);
    for (size_t pages = 0; ok && address.length; pages++) {
        json_object *page = pages < MAX_PAGES ? get_json(remote, &address, error) : NULL;
        ok = (json_object_is_type(page, json_type_array) || fail_foreign(error)) &&
             moe_hub_tree_add_page(remote->tree, page, error);
        json_object_put(page);
    }
    moe_buffer_free(&address);
    if (ok && moe_hub_tree_is_masked(remote->tree)) {
        moe_hub_client_gated(remote->client, error);
        return false;
    }
    return ok && moe_hub_tree_list(remote->tree, &remote->chosen, error);
}

bool moe_hub_remote_open(moe_hub_remote *remote, const moe_hub_id *id, const char *commit,
                         moe_hub_scope scope, const moe_watcher *progress, moe_error *error) {
    *remote = (moe_hub_remote){*id, .client = moe_hub_client_open(id->repository, progress, error)};
    return remote->client && pin(remote, commit, error) && list(remote, error) &&
           moe_hub_choose(&remote->chosen, id->tag, scope, error);
}

void moe_hub_remote_close(moe_hub_remote *remote) {
    moe_hub_client_close(remote->client);
    json_object_put(remote->tree);
    moe_hub_listing_free(&remote->chosen);
}

bool moe_hub_remote_read(moe_hub_remote *remote, const moe_hub_file *file, uint64_t offset,
                         uint64_t length, moe_sink *sink, void *context, moe_error *error) {
    moe_buffer address = {0};
    moe_buffer_printf(&address, "/%s/resolve/%s", remote->id.repository, remote->commit);
    for (const char *part = file->name; *part; part += *part == '/') {
        size_t part_length = strcspn(part, "/");
        moe_buffer_text(&address, "/");
        moe_hub_escape(&address, part, part_length);
        part += part_length;
    }
    bool ok = (!address.failed || moe_fail_memory(error)) &&
              moe_hub_client_range(remote->client, address.data, file->size, offset, length, sink,
                                   context, error);
    moe_buffer_free(&address);
    return ok;
}
