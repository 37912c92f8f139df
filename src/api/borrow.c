// Lending the caller a part of the budget.
#include "api/handle.h"
#include "runtime/runtime.h"

size_t moe_borrow_memory(size_t bytes) {
    moe_ledger *ledger = &moe_process_runtime()->ledger;
    pthread_mutex_lock(&ledger->lock);
    bytes = moe_min(bytes, moe_ledger_spare(ledger) / 2);
    bool lent = bytes && moe_ledger_lend(ledger, bytes);
    pthread_mutex_unlock(&ledger->lock);
    return lent ? bytes : 0;
}

void moe_return_memory(size_t borrowed) {
    moe_text_memory_return(borrowed);
}
