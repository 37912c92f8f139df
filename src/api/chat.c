#include "api/chat.h"

#include <stdlib.h>
#include <string.h>

#include "chat/history.h"
#include "chat/rules.h"

static const char *spell_token(const void *tokenizer, int32_t id, size_t *length, bool *special) {
    *special = moe_tokenizer_is_special(tokenizer, id);
    return moe_tokenizer_bytes(tokenizer, id, length);
}

static void make_token_trie(moe_model *model, moe_fault *fault) {
    pthread_mutex_lock(&model->text_lock);
    if (!model->token_trie)
        model->token_trie =
            moe_token_trie_create((moe_token_source){spell_token, model->tokenizer,
                                                     moe_tokenizer_count(model->tokenizer)},
                                  fault);
    pthread_mutex_unlock(&model->text_lock);
}

// Done before the reply starts, so that a bad schema is the request's fault.
static void build_grammar(moe_turn *turn, moe_fault *fault) {
    turn->grammar = moe_grammar_create(fault);
    if (turn->grammar &&
        moe_grammar_finish(turn->grammar, moe_chat_turn_rule(&turn->chat, turn->grammar, fault)))
        make_token_trie(turn->model, fault);
}

// Takes over the request. It is tried as it stands first, so that a template which takes it gives
// the prompt that the model was trained on.
static void begin_chat(moe_turn *turn, json_object *request, moe_fault *fault) {
    const moe_model *model = turn->model;
    moe_fault second = {0};
    if (moe_history_mend(request, fault) &&
        !moe_chat_turn_begin(&turn->chat, model->chat, model->tokenizer, json_object_get(request),
                             fault) &&
        fault->status == MOE_FAULT_ARGUMENT && moe_history_fill_in(request, &second)) {
        moe_chat_turn_free(&turn->chat);
        if (moe_chat_turn_begin(&turn->chat, model->chat, model->tokenizer,
                                json_object_get(request), &second))
            *fault = second;
    }
    if (second.status == MOE_FAULT_MEMORY)
        *fault = second;
    json_object_put(request);
}

static moe_turn *new_turn(moe_model *model, const char *text, size_t length, bool raw,
                          moe_error *error) {
    moe_read_text_files(model);
    moe_fault fault =
        raw || !moe_failed(&model->chat_fault) ? model->tokenizer_fault : model->chat_fault;
    moe_turn *turn = moe_failed(&fault) ? NULL : calloc(1, sizeof *turn);
    if (turn) {
        turn->model = model;
        json_object *request = moe_json_parse(text, length, "the request", &fault);
        if (request && raw)
            moe_chat_turn_begin_raw(&turn->chat, model->tokenizer, request, &fault);
        else if (request)
            begin_chat(turn, request, &fault);
        if (!moe_failed(&fault) && turn->chat.reader.reading.calls.forced)
            build_grammar(turn, &fault);
        // The model's files were read already, so what is damaged is the request.
        fault.status = fault.status == MOE_FAULT_INPUT ? MOE_FAULT_ARGUMENT : fault.status;
    } else {
        moe_fail_memory(&fault);
    }
    if (moe_conclude(&fault, error))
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
    moe_matcher_destroy(turn->matcher);
    moe_grammar_destroy(turn->grammar);
    moe_chat_reader_free(&turn->watch);
    moe_chat_turn_free(&turn->chat);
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
static bool make_room(moe_turn *turn, moe_fault *fault) {
    moe_buffer *text = &turn->delta_text;
    return moe_reserve(&text->data, &text->capacity, turn->chat.reader.text.length + 2, 1) ||
           moe_fail_memory(fault);
}

bool moe_turn_feed(moe_turn *turn, int32_t token, const char *text, size_t length,
                   moe_error *error) {
    moe_fault fault = {0};
    if (moe_chat_turn_feed(&turn->chat, token, text, length, &fault))
        make_room(turn, &fault);
    return moe_conclude(&fault, error);
}

const char *moe_turn_end(moe_turn *turn, moe_error *error) {
    moe_fault fault = {0};
    moe_chat_turn_end(&turn->chat, &fault);
    return moe_conclude(&fault, error) ? turn->chat.message.data : NULL;
}

const moe_turn_delta *moe_turn_next(moe_turn *turn) {
    const moe_chat_reader *reader = &turn->chat.reader;
    if (turn->told == reader->piece_count)
        return NULL;
    moe_piece piece = reader->pieces[turn->told];
    if (piece.kind == MOE_PIECE_CALL) {
        const moe_call *call = &reader->calls[piece.start];
        moe_chat_turn_call_id(&turn->chat, piece.start, turn->id);
        turn->delta = (moe_turn_delta){MOE_DELTA_TOOL_CALL,
                                       call->arguments.data,
                                       call->arguments.length,
                                       piece.start,
                                       turn->id,
                                       call->name.data};
        turn->told++;
        return &turn->delta;
    }
    moe_buffer *text = &turn->delta_text;
    moe_buffer_truncate(text, 0);
    for (; turn->told < reader->piece_count && reader->pieces[turn->told].kind == piece.kind;
         turn->told++) {
        piece = reader->pieces[turn->told];
        moe_buffer_append(text, reader->text.data + piece.start, piece.end - piece.start);
    }
    turn->delta = (moe_turn_delta){
        .kind = piece.kind == MOE_PIECE_CONTENT ? MOE_DELTA_CONTENT : MOE_DELTA_REASONING,
        .text = text->data,
        .text_length = text->length,
    };
    return &turn->delta;
}

static bool watch_for_call(void *state, int32_t token, bool *complete, moe_fault *fault) {
    moe_turn *turn = state;
    size_t length;
    const char *bytes = moe_tokenizer_bytes(turn->model->tokenizer, token, &length);
    if (!moe_chat_reader_feed(&turn->watch, bytes, length))
        return moe_fail_memory(fault);
    *complete = turn->watch.call_count;
    return true;
}

static bool hold_to_grammar(moe_turn *turn, moe_generation *generation, moe_fault *fault) {
    turn->stops = generation->stop_tokens;
    turn->matcher = moe_matcher_create(turn->grammar, turn->model->token_trie, turn->stops.ids,
                                       turn->stops.count, fault);
    generation->constraint = (moe_constraint){moe_matcher_mask, moe_matcher_advance, turn->matcher};
    return turn->matcher;
}

bool moe_turn_attach(moe_turn *turn, const moe_model *model, moe_generation *generation,
                     moe_fault *fault) {
    const moe_chat_turn *chat = &turn->chat;
    if (turn->model != model)
        return moe_fail(fault, MOE_FAULT_ARGUMENT, "the request's turn is another model's");
    if (turn->started)
        return moe_fail(fault, MOE_FAULT_ARGUMENT, "a turn serves one request; make a new one");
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
    if (turn->grammar)
        return hold_to_grammar(turn, generation, fault);
    if (chat->reply_options.single_call) {
        turn->watch.reading = chat->reader.reading;
        generation->constraint = (moe_constraint){.advance = watch_for_call, .state = turn};
    }
    return true;
}
