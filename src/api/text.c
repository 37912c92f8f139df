// A model's tokenizer and chat template.
#include <stdlib.h>

#include "api/handle.h"
#include "base/file.h"
#include "chat/modelfile.h"
#include "runtime/runtime.h"
#include "text/from_gguf.h"
#include "text/stream.h"

static const char *spelling(const moe_gguf_vocabulary *vocabulary, int32_t id) {
    return id < 0 ? NULL : vocabulary->tokens[id].text;
}

static bool adds_bos(const moe_tokenizer *tokenizer, int32_t bos) {
    moe_token_list tokens = {0};
    bool adds = tokenizer &&
                moe_tokenizer_encode(tokenizer, "", 0, &(moe_encode_options){.add_special = true},
                                     &tokens, &(moe_error){0}) &&
                tokens.count && tokens.ids[0] == bos;
    free(tokens.ids);
    return adds;
}

static void use_built_in(moe_model *model, json_object *config) {
    if (model->chat)
        moe_chat_templates_use_built_in(model->chat, moe_json_text(config, "model_type"),
                                        &model->chat_error);
}

// For a model that was opened only for text. A damaged config is for the loader to report.
static json_object *read_config(moe_model *model) {
    moe_arena paths = {0};
    moe_error unread = {0};
    const char *path = moe_optional_file(&paths, model->path, "config.json", &unread);
    json_object *config = path ? moe_json_load(path, &unread) : NULL;
    if (unread.status == MOE_ERROR_MEMORY || unread.status == MOE_ERROR_IO)
        model->chat_error = unread;
    moe_arena_free(&paths);
    return config;
}

static void read_embedded(moe_model *model, const moe_checkpoint *checkpoint,
                          const char *template) {
    const char *name = checkpoint ? checkpoint->name : model->path;
    moe_gguf_vocabulary vocabulary;
    if (checkpoint ? !moe_gguf_vocabulary_read(checkpoint, &vocabulary, &model->tokenizer_error)
                   : !moe_gguf_vocabulary_load(name, &vocabulary, &model->tokenizer_error)) {
        model->chat_error = model->tokenizer_error;
        return;
    }
    model->tokenizer = moe_tokenizer_from_gguf(&vocabulary, name, &model->tokenizer_error);
    moe_buffer own = {0};
    if (!template && !moe_modelfile_template(&vocabulary.modelfile, vocabulary.chat_template,
                                             adds_bos(model->tokenizer, vocabulary.bos), &own,
                                             &model->chat_error))
        moe_error_prefix(&model->chat_error, "%s", name);
    else
        model->chat = moe_chat_templates_from_text(
            name, own.data, spelling(&vocabulary, vocabulary.bos),
            spelling(&vocabulary, vocabulary.eos), template, &model->chat_error);
    use_built_in(model, checkpoint ? checkpoint->config : NULL);
    moe_buffer_free(&own);
    moe_gguf_vocabulary_free(&vocabulary);
}

static void read_folder(moe_model *model, const char *template) {
    model->tokenizer = moe_tokenizer_open(model->path, &model->tokenizer_error);
    model->chat = moe_chat_templates_open(model->path, template, &model->chat_error);
    if (model->chat && !moe_chat_has_template(model->chat)) {
        json_object *own = model->checkpoint ? NULL : read_config(model);
        use_built_in(model, model->checkpoint ? model->checkpoint->config : own);
        json_object_put(own);
    }
    if (model->tokenizer || model->checkpoint)
        return;
    // A folder without a tokenizer may hold a GGUF model, packed or not.
    moe_error no_model = {0};
    moe_checkpoint *checkpoint = moe_checkpoint_open_path(model->path, &no_model);
    if (checkpoint && checkpoint->gguf_tensors) {
        model->tokenizer_error = model->chat_error = (moe_error){0};
        moe_chat_templates_close(model->chat);
        model->chat = NULL;
        read_embedded(model, checkpoint, template);
    }
    moe_checkpoint_close(checkpoint);
}

static void read_text_files(moe_model *model, const char *template) {
    if (model->checkpoint ? model->checkpoint->gguf_tensors : moe_is_file(model->path)) {
        read_embedded(model, model->checkpoint, template);
    } else if (model->path) {
        read_folder(model, template);
    } else {
        moe_fail(&model->tokenizer_error, MOE_ERROR_ARGUMENT,
                 "the model was opened only for planning");
        model->chat_error = model->tokenizer_error;
    }
    if (model->chat && model->purpose == MOE_FOR_RUNNING)
        moe_chat_templates_economize(model->chat, &moe_process_runtime()->rendering);
}

void moe_read_text_files(moe_model *model) {
    if (model->text_read)
        return;
    pthread_mutex_lock(&model->text_lock);
    if (!model->text_read)
        read_text_files(model, NULL);
    model->text_read = true;
    pthread_mutex_unlock(&model->text_lock);
}

bool moe_use_chat_template(moe_model *model, const char *path, moe_error *error) {
    moe_error failure = {0};
    if (model->text_read) {
        moe_fail(&failure, MOE_ERROR_ARGUMENT,
                 "the model's text files are in use; call moe_use_chat_template straight after "
                 "moe_model_open");
    } else {
        read_text_files(model, path);
        model->text_read = true;
        failure = model->chat_error;
    }
    return moe_conclude(&failure, error);
}

size_t moe_borrow_for_text(const moe_model *model, const char *name, const char *text,
                           size_t length, moe_error *failure) {
    size_t lent = 0;
    if (!moe_failed(failure))
        moe_text_memory_borrow(
            &(moe_text_claim){name, text, length, .set_aside = model->text_memory}, &lent, failure);
    return lent;
}

bool moe_admit_text(moe_model *model, const moe_options *options, const char *name,
                    const char *text, size_t length, moe_error *error) {
    if (model)
        moe_read_text_files(model);
    moe_error failure = {0};
    moe_settings settings;
    size_t lent = 0;
    if (moe_settings_of(options, &settings, &failure))
        moe_text_memory_borrow(&(moe_text_claim){name, text, length, model ? model->text_memory : 0,
                                                 .memory = settings.memory},
                               &lent, &failure);
    moe_text_memory_return(lent);
    return moe_conclude(&failure, error);
}

int32_t *moe_tokenize(moe_model *model, const char *text, size_t length, unsigned flags,
                      size_t *count, moe_error *error) {
    moe_read_text_files(model);
    moe_error failure = model->tokenizer_error;
    moe_encode_options options = {.add_special = flags & MOE_ADD_SPECIAL};
    moe_token_list tokens = {0};
    size_t lent = moe_borrow_for_text(model, "the text", text, length, &failure);
    // An empty text still gets an array, since NULL means failure.
    if (!moe_failed(&failure) &&
        moe_tokenizer_encode(model->tokenizer, text, length, &options, &tokens, &failure) &&
        !moe_reserve(&tokens.ids, &tokens.capacity, 1, sizeof *tokens.ids))
        moe_fail_memory(&failure);
    moe_text_memory_return(lent);
    *count = tokens.count;
    if (moe_conclude(&failure, error))
        return tokens.ids;
    free(tokens.ids);
    return NULL;
}

char *moe_detokenize(moe_model *model, const int32_t *ids, size_t count, size_t *length,
                     moe_error *error) {
    moe_read_text_files(model);
    moe_error failure = model->tokenizer_error;
    moe_buffer text = {0};
    moe_text_stream *stream = model->tokenizer ? moe_text_stream_open(NULL, 0, &failure) : NULL;
    if (stream) {
        for (size_t i = 0, size; i < count; i++) {
            const char *bytes = moe_tokenizer_bytes(model->tokenizer, ids[i], &size);
            size_t added =
                !i && size && *bytes == ' ' && moe_tokenizer_prepends_space(model->tokenizer);
            moe_text_stream_push(stream, bytes + added, size - added, &text);
        }
        moe_text_stream_finish(stream, &text);
        moe_text_stream_close(stream);
    }
    return moe_conclude_text(&text, length, &failure, error);
}

const char *moe_token_bytes(moe_model *model, int32_t token, size_t *length) {
    moe_read_text_files(model);
    *length = 0;
    return model->tokenizer ? moe_tokenizer_bytes(model->tokenizer, token, length) : "";
}

bool moe_has_chat_template(moe_model *model) {
    moe_read_text_files(model);
    return moe_failed(&model->chat_error) || moe_chat_has_template(model->chat);
}

char *moe_render_chat(moe_model *model, const char *request, size_t request_length, size_t *length,
                      moe_error *error) {
    moe_read_text_files(model);
    moe_error failure = model->chat_error;
    moe_buffer prompt = {0};
    size_t lent = moe_borrow_for_text(model, "the request", request, request_length, &failure);
    json_object *body = moe_failed(&failure)
                            ? NULL
                            : moe_json_parse(request, request_length, "the request", &failure);
    if (body)
        moe_chat_prompt(model->chat, body, &prompt, &failure);
    json_object_put(body);
    moe_text_memory_return(lent);
    return moe_conclude_text(&prompt, length, &failure, error);
}
