#include "api/vision.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "format/gguf_projector.h"

// A 1,920 x 1,080 screenshot keeps all its pixels.
enum { DEFAULT_IMAGE_TOKENS = 2048 };

const moe_tower_kind *moe_tower_kind_of(const moe_model *model) {
    return model->bound ? model->bound->family->tower : NULL;
}

bool moe_has_tower(const moe_model *model) {
    const moe_tower_kind *kind = moe_tower_kind_of(model);
    return kind && (kind->is_in(model->checkpoint) || moe_find_projector(model->checkpoint));
}

static int32_t find_placeholder(const moe_model *model) {
    const char *spelling = moe_tower_kind_of(model)->placeholder;
    const moe_architecture *shape = &model->bound->architecture;
    int32_t token = model->tokenizer
                        ? moe_tokenizer_find(model->tokenizer, spelling, strlen(spelling))
                        : MOE_NO_TOKEN;
    return token != MOE_NO_TOKEN && (size_t)token < shape->vocabulary ? token
           : shape->has_image_token                                   ? (int32_t)shape->image_token
                                                                      : MOE_NO_TOKEN;
}

void moe_note_image_token(moe_model *model) {
    int32_t token = moe_tower_kind_of(model) ? find_placeholder(model) : MOE_NO_TOKEN;
    if (token == MOE_NO_TOKEN)
        return;
    model->bound->architecture.has_image_token = true;
    model->bound->architecture.image_token = (size_t)token;
}

static moe_vision *open_vision(const moe_model *model, moe_error *failure) {
    const moe_tower_kind *kind = moe_tower_kind_of(model);
    moe_vision *vision = calloc(1, sizeof *vision);
    if (!vision) {
        moe_fail_memory(failure);
        return NULL;
    }
    pthread_mutex_init(&vision->lock, NULL);
    vision->tower = moe_tower_open(kind, model->checkpoint, model->bound->config,
                                   model->bound->architecture.hidden, failure);
    if ((vision->placeholder = find_placeholder(model)) == MOE_NO_TOKEN)
        moe_fail(failure, MOE_ERROR_UNSUPPORTED,
                 "%s has no token %s, which images need; use the tokenizer that came with it",
                 model->checkpoint->name, kind->placeholder);
    if (!moe_failed(failure))
        return vision;
    failure->status = failure->status == MOE_ERROR_INPUT ? MOE_ERROR_UNSUPPORTED : failure->status;
    moe_vision_close(vision);
    return NULL;
}

moe_vision *moe_vision_of(moe_model *model, moe_error *failure) {
    if (!moe_tower_kind_of(model)) {
        moe_fail(failure, MOE_ERROR_UNSUPPORTED,
                 "moestream runs this model on text only; leave the image out");
        return NULL;
    }
    moe_read_text_files(model);
    pthread_mutex_lock(&model->text_lock);
    moe_vision *vision = model->vision =
        model->vision ? model->vision : open_vision(model, failure);
    pthread_mutex_unlock(&model->text_lock);
    return vision;
}

void moe_vision_close(moe_vision *vision) {
    if (!vision)
        return;
    moe_tower_close(vision->tower);
    pthread_mutex_destroy(&vision->lock);
    free(vision);
}

bool moe_measure_image(const moe_model *model, moe_prompt_image *image, moe_error *failure) {
    const moe_tower *tower = model->vision->tower;
    return moe_image_read_header(image->file, &image->header, failure) &&
           tower->kind->fit(tower, moe_image_upright_size(&image->header),
                            model->image_tokens ? model->image_tokens : DEFAULT_IMAGE_TOKENS,
                            &image->grid, failure);
}

static void hash(const void *bytes, size_t length, uint64_t digest[2]) {
    XXH128_hash_t both = XXH3_128bits(bytes, length);
    digest[0] = both.low64;
    digest[1] = both.high64;
}

static bool hash_pixels(const moe_model *model, const moe_prompt_image *image, size_t budget,
                        uint64_t digest[2], moe_error *failure) {
    const moe_image_header *header = &image->header;
    moe_text_claim claim = {"the image", .set_aside = model->text_memory, .memory = budget,
                            .bytes = header->pixel_bytes + header->decoder_bytes};
    size_t lent;
    if (!moe_text_memory_borrow(&claim, &lent, failure))
        return false;
    uint8_t *pixels = moe_map_pages(header->pixel_bytes);
    if (!pixels) {
        moe_fail_memory(failure);
    } else {
        if (moe_image_decode(image->file, header, pixels, failure))
            hash(pixels, 3 * header->width * header->height, digest);
        moe_unmap_pages(pixels, header->pixel_bytes);
    }
    if (lent)
        moe_trim_heap();
    moe_text_memory_return(lent);
    return !moe_failed(failure);
}

// Under the lock, so that requests at once do not each take the memory for a large photo.
bool moe_digest_image(moe_model *model, moe_prompt_image *image, size_t budget,
                      moe_error *failure) {
    moe_vision *vision = model->vision;
    const size_t room = MOE_COUNT(vision->digests);
    uint64_t of_file[2], parts[] = {0,
                                    0,
                                    image->header.width,
                                    image->header.orientation,
                                    image->grid.lines,
                                    image->grid.columns,
                                    vision->tower->fingerprint};
    hash(image->file.data, image->file.length, of_file);
    pthread_mutex_lock(&vision->lock);
    size_t known = moe_min(vision->digest_count, room), i = 0;
    while (i < known && memcmp(vision->digests[i].of_file, of_file, sizeof of_file) != 0)
        i++;
    if (i < known) {
        memcpy(parts, vision->digests[i].of_pixels, sizeof of_file);
    } else if (hash_pixels(model, image, budget, parts, failure)) {
        i = vision->digest_count++ % room;
        memcpy(vision->digests[i].of_file, of_file, sizeof of_file);
        memcpy(vision->digests[i].of_pixels, parts, sizeof of_file);
    }
    pthread_mutex_unlock(&vision->lock);
    hash(parts, sizeof parts, image->digest);
    return !moe_failed(failure);
}

void moe_limit_image_tokens(moe_model *model, size_t most) {
    model->image_tokens = most;
}

// On its way through a request, a file lies there as base64 several times over.
static bool admit_file(const moe_model *model, size_t length, size_t budget, moe_error *failure) {
    size_t base64 = length / 3 * 4 + 4, lent;
    moe_text_claim claim = {"the image", .set_aside = model->text_memory, .memory = budget,
                            .bytes = 2 * base64 + moe_parsing_bytes(base64, base64)};
    bool admitted = moe_text_memory_borrow(&claim, &lent, failure);
    moe_text_memory_return(lent);
    return admitted;
}

size_t moe_admit_image(moe_model *model, const moe_options *options, const char *name,
                       const void *file, size_t length, moe_error *error) {
    moe_error failure = {0};
    moe_settings settings;
    moe_prompt_image image = {.file = {file, length}};
    if (moe_settings_of(options, &settings, &failure) && moe_vision_of(model, &failure) &&
        !((!file || moe_measure_image(model, &image, &failure)) &&
          admit_file(model, length, settings.memory, &failure) &&
          (!file || moe_digest_image(model, &image, settings.memory, &failure))))
        moe_error_prefix(&failure, "cannot use %s", name);
    if (!moe_conclude(&failure, error))
        return 0;
    return file ? moe_grid_tokens(&image.grid) : 1;
}
