#include "api/chat.h"

#include <stdlib.h>
#include <string.h>

#include "base/json_scan.h"
#include "chat/rules.h"

static const char *spell_token(const void *tokenizer, int32_t id, size_t *length, bool *special) {
    *special = moe_tokenizer_is_special(tokenizer, id);
    return moe_tokenizer_bytes(tokenizer, id, length);
}

static void make_token_trie(moe_model *model, moe_error *failure) {
    pthread_mutex_lock(&model->text_lock);
    if (!model->token_trie)
        model->token_trie =
            moe_token_trie_create((moe_token_source){spell_token, model->tokenizer,
                                                     moe_tokenizer_count(model->tokenizer)},
                                  failure);
    pthread_mutex_unlock(&model->text_lock);
}

// Done before the reply starts, so that a bad schema is the request's fault.
static void build_grammar(moe_turn *turn, moe_error *failure) {
    const moe_chat_turn *chat = &turn->chat;
    bool forced = chat->reader.reading.forced;
    if (!forced && !chat->options.has_strict_tool)
        return;
    moe_grammar *grammar = turn->grammar = moe_grammar_create(failure);
    if (grammar &&
        moe_grammar_finish(
            grammar, (forced ? moe_chat_reply_rule : moe_chat_strict_rule)(chat, grammar, failure)))
        make_token_trie(turn->model, failure);
}

// Images take far less memory than text of their length, so a request that may hold some is weighed
// as text only once they are out of it. Returns it, or NULL.
static json_object *read_request(moe_turn *turn, const char *text, size_t length, bool raw,
                                 size_t *lent, moe_error *failure) {
    static const char NAME[] = "the conversation";
    moe_model *model = turn->model;
    size_t base64 = moe_base64_bytes(text, length);
    moe_text_claim claim = {NAME, .set_aside = model->text_memory,
                            .bytes = moe_parsing_bytes(length, base64)};
    if (base64)
        moe_text_memory_borrow(&claim, &turn->lent, failure);
    else
        *lent = moe_borrow_for_text(model, NAME, text, length, failure);
    json_object *request =
        moe_failed(failure) ? NULL : moe_json_parse(text, length, "the request", failure);
    if (request && moe_turn_images_take(&turn->images, model, request, raw, failure) && base64) {
        if ((text = json_object_to_json_string_length(request, 0, &length)))
            *lent = moe_borrow_for_text(model, NAME, text, length, failure);
        else
            moe_fail_memory(failure);
    }
    if (!moe_failed(failure))
        return request;
    json_object_put(request);
    return NULL;
}

static moe_turn *new_turn(moe_model *model, const char *text, size_t length, bool raw,
                          moe_error *error) {
    moe_read_text_files(model);
    moe_error failure =
        raw || !moe_failed(&model->chat_error) ? model->tokenizer_error : model->chat_error;
    size_t lent = 0;
    moe_turn *turn = moe_failed(&failure) ? NULL : calloc(1, sizeof *turn);
    if (turn) {
        turn->model = model;
        json_object *request = read_request(turn, text, length, raw, &lent, &failure);
        if (request && raw)
            moe_chat_turn_begin_raw(&turn->chat, model->tokenizer, request, &failure);
        else if (request && moe_chat_turn_begin(&turn->chat, model->chat, model->tokenizer, request,
                                                &turn->images.chat, &failure))
            moe_turn_images_expand(&turn->images, &turn->chat, &failure);
        if (!moe_failed(&failure))
            build_grammar(turn, &failure);
        // The model's files were read already, so what is damaged is the request.
        failure.status = failure.status == MOE_ERROR_INPUT ? MOE_ERROR_ARGUMENT : failure.status;
    } else {
        moe_fail_memory(&failure);
    }
    moe_text_memory_return(lent);
    if (moe_conclude(&failure, error))
        return turn;
    moe_turn_free(turn);
    return NULL;
}

moe_turn *moe_turn_new(moe_model *model, const char *request, size_t request_length,
                       moe_error *error) {
    return new_turn(model, request, request_length, false, error);
}

moe_turn *moe_turn_new_raw(moe_model *model, const char *request, size_t request_length,
                           moe_error *error) {
    return new_turn(model, request, request_length, true, error);
}

void moe_turn_free(moe_turn *turn) {
    if (!turn)
        return;
    moe_steering_free(&turn->steering);
    moe_grammar_destroy(turn->grammar);
    moe_chat_turn_free(&turn->chat);
    moe_turn_images_free(&turn->images);
    moe_text_memory_return(turn->lent);
    moe_buffer_free(&turn->delta_text);
    free(turn);
}

size_t moe_turn_grammar_bytes(const moe_turn *turn) {
    return turn->grammar ? moe_grammar_bytes(turn->grammar) : 0;
}

const int32_t *moe_turn_prompt(const moe_turn *turn, size_t *count) {
    *count = turn->chat.prompt.count;
    return turn->chat.prompt.ids;
}

// Takes the room for its deltas now, so that moe_turn_next cannot fail.
static bool make_room(moe_turn *turn, moe_error *failure) {
    const moe_chat_reader *reader = &turn->chat.reader;
    moe_buffer *text = &turn->delta_text;
    size_t bytes = moe_max(reader->text.length, reader->pending.call.arguments.length);
    for (size_t i = 0; i < reader->call_count; i++)
        bytes = moe_max(bytes, reader->calls[i].call.arguments.length);
    return moe_reserve(&text->data, &text->capacity, bytes + 2, 1) || moe_fail_memory(failure);
}

bool moe_turn_feed(moe_turn *turn, int32_t token, const char *text, size_t length,
                   moe_error *error) {
    moe_error failure = {0};
    bool stops = moe_stops_have(&turn->steering.stops, token) ||
                 (!length && token == moe_tokenizer_eos(turn->model->tokenizer));
    if (moe_chat_turn_feed(&turn->chat, token, stops, text, length, &failure))
        make_room(turn, &failure);
    return moe_conclude(&failure, error);
}

const char *moe_turn_end(moe_turn *turn, moe_error *error) {
    moe_error failure = {0};
    if (moe_chat_turn_end(&turn->chat, &failure))
        make_room(turn, &failure);
    return moe_conclude(&failure, error) ? turn->chat.message.data : NULL;
}

const moe_turn_delta *moe_turn_next(moe_turn *turn) {
    static const moe_delta_kind kinds[] = {[MOE_PIECE_CONTENT] = MOE_DELTA_CONTENT,
                                           [MOE_PIECE_REASONING] = MOE_DELTA_REASONING,
                                           [MOE_PIECE_ARGUMENTS] = MOE_DELTA_ARGUMENTS,
                                           [MOE_PIECE_CALL] = MOE_DELTA_TOOL_CALL};
    const moe_chat_reader *reader = &turn->chat.reader;
    if (turn->told == reader->piece_count)
        return NULL;
    moe_reply_piece first = reader->pieces[turn->told];
    moe_turn_delta *delta = &turn->delta;
    const moe_buffer *source = &reader->text;
    *delta = (moe_turn_delta){.kind = kinds[first.kind]};
    if (first.kind == MOE_PIECE_ARGUMENTS || first.kind == MOE_PIECE_CALL) {
        const moe_call *call = moe_chat_reader_call(reader, first.call);
        moe_chat_turn_call_id(&turn->chat, first.call, turn->id);
        delta->index = first.call;
        delta->id = turn->id;
        delta->name = call->name.data;
        source = &call->arguments;
    }
    moe_buffer *text = &turn->delta_text;
    moe_buffer_truncate(text, 0);
    for (; turn->told < reader->piece_count; turn->told++) {
        moe_reply_piece piece = reader->pieces[turn->told];
        if (piece.kind != first.kind || piece.call != first.call)
            break;
        moe_buffer_append(text, source->data + piece.start, piece.end - piece.start);
    }
    delta->text = text->data;
    delta->text_length = text->length;
    return delta;
}

bool moe_turn_attach(moe_turn *turn, const moe_model *model, moe_generation *generation,
                     moe_error *failure) {
    const moe_chat_turn *chat = &turn->chat;
    if (turn->model != model)
        return moe_fail(failure, MOE_ERROR_ARGUMENT, "the request's turn is another model's");
    if (turn->started)
        return moe_fail(failure, MOE_ERROR_ARGUMENT, "a turn serves one request; make a new one");
    turn->started = true;
    if (!generation->prompt) {
        generation->prompt = chat->prompt.ids;
        generation->prompt_count = chat->prompt.count;
    }
    // A caller may as well hand back a copy of the turn's prompt.
    if (chat->boundary_count && generation->prompt_count == chat->prompt.count &&
        memcmp(generation->prompt, chat->prompt.ids, chat->prompt.count * sizeof(int32_t)) == 0) {
        generation->boundaries = chat->boundaries;
        generation->boundary_count = chat->boundary_count;
    }
    turn->steering =
        (moe_steering){.turn = chat, .grammar = turn->grammar, .trie = model->token_trie};
    return moe_turn_images_attach(&turn->images, generation, failure) &&
           moe_steering_attach(&turn->steering, generation, failure);
}
