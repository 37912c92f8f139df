// The prompt cache on disk.
#include "api/boundary.h"
#include "prompt_cache/inventory.h"

bool moe_prompt_cache_list(const char *cache_dir, moe_cached_model_visitor *visit, void *user,
                           moe_error *error) {
    moe_error failure = {0};
    moe_arena arena = {0};
    moe_cache_inventory inventory;
    if (moe_cache_take_inventory(cache_dir, &arena, &inventory, &failure))
        for (const moe_cache_usage *usage = inventory.models;
             usage < inventory.models + inventory.count; usage++)
            visit(user, &(moe_cached_model){inventory.folder, usage->model, usage->entries,
                                            usage->bytes, usage->last_used});
    moe_arena_free(&arena);
    return moe_conclude(&failure, error);
}

bool moe_prompt_cache_clear(const char *cache_dir, uint64_t *bytes_freed, moe_error *error) {
    moe_error failure = {0};
    uint64_t bytes;
    moe_cache_delete_all(cache_dir, &bytes, &failure);
    if (bytes_freed)
        *bytes_freed = bytes;
    return moe_conclude(&failure, error);
}
