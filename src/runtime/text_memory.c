#include "runtime/text_memory.h"

#include "base/size_text.h"
#include "runtime/runtime.h"

enum {
    BYTES_PER_BYTE = 24,
    BYTES_PER_CONTROL = 24,    // more, since JSON spells one in six bytes
    BYTES_PER_WORD_BYTE = 32,  // more, of the longest word: the tokenizer merges each word whole
    BYTES_PER_BASE64_BYTE = 4, // in the caller's text, json-c's buffer and string, and decoded
    // A plan's margin has room for so much, and so has any budget that a model could be loaded in.
    UNCOUNTED = 1 << 20,
};

// Every tokenizer starts a new word where other characters are followed by a blank.
static size_t bytes_to_prepare(const char *text, size_t length) {
    size_t controls = 0, word = 0, longest = 0;
    for (size_t i = 0; i < length; i++) {
        bool starts_word = i && text[i] == ' ' && (unsigned char)text[i - 1] > ' ';
        controls += (unsigned char)text[i] < ' ';
        word = starts_word ? 1 : word + 1;
        longest = moe_max(longest, word);
    }
    return length * BYTES_PER_BYTE + controls * BYTES_PER_CONTROL + longest * BYTES_PER_WORD_BYTE;
}

size_t moe_parsing_bytes(size_t length, size_t base64) {
    return (length - base64) * BYTES_PER_BYTE + base64 * BYTES_PER_BASE64_BYTE;
}

static bool refuse(const moe_text_claim *claim, size_t budget, bool asked, moe_error *error) {
    return moe_fail(error, MOE_ERROR_MEMORY, "%s is too %s to prepare in %s%s; %s, or %s",
                    claim->name, claim->bytes ? "large" : "long",
                    asked ? "a budget of " : "the free ", moe_size_format(budget).text,
                    claim->bytes ? "send a smaller image" : "shorten it",
                    asked ? "raise moe_options.memory" : "close other programs");
}

static bool check_unloaded(const moe_text_claim *claim, size_t bytes, moe_error *error) {
    moe_trim_heap();
    size_t usable = moe_usable_memory();
    bool asked = claim->memory && claim->memory < usable;
    size_t budget = asked ? claim->memory : usable;
    return moe_resident_memory() + UNCOUNTED + bytes <= budget ||
           refuse(claim, budget, asked, error);
}

static bool borrow(const moe_text_claim *claim, moe_ledger *ledger, size_t bytes,
                   moe_error *error) {
    const moe_account account = ledger->grants->account[MOE_TIER_HOST];
    return moe_ledger_lend(ledger, bytes) || refuse(claim, account.budget, account.asked, error);
}

bool moe_text_memory_borrow(const moe_text_claim *claim, size_t *lent, moe_error *error) {
    size_t bytes = claim->bytes ? claim->bytes : bytes_to_prepare(claim->text, claim->length);
    *lent = 0;
    if (bytes <= claim->set_aside + UNCOUNTED)
        return true;
    bytes -= claim->set_aside + UNCOUNTED;
    moe_ledger *ledger = &moe_process_runtime()->ledger;
    pthread_mutex_lock(&ledger->lock);
    bool loaded = ledger->grants;
    if (loaded && borrow(claim, ledger, bytes, error))
        *lent = bytes;
    pthread_mutex_unlock(&ledger->lock);
    return loaded ? *lent > 0 : check_unloaded(claim, bytes, error);
}

void moe_text_memory_return(size_t lent) {
    if (!lent)
        return;
    moe_ledger *ledger = &moe_process_runtime()->ledger;
    pthread_mutex_lock(&ledger->lock);
    ledger->lent -= lent;
    pthread_mutex_unlock(&ledger->lock);
}
