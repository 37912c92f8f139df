#include "runtime/ledger.h"

#include <time.h>

// A model counts as at work for so many seconds after a step.
static const double AT_WORK = 2;

// In RAM, a model at work takes from the idle ones only as it fills its room: one part in so many
// of the memory ahead of its use. A GPU's room is allocated whole, and so is taken at once.
enum { GROWTH_SHARE = 8 };

// A room that is partly lent out ends within a huge page on either side of the gap.
enum { EDGES = 2 * MOE_HUGE_PAGE };

// A cgroup is charged for page tables: 1 in 512 without huge pages, and a little more besides.
size_t moe_kernel_share(moe_tier tier, size_t budget) {
    return tier == MOE_TIER_HOST ? budget / 384 : 0;
}

void moe_ledger_init(moe_ledger *ledger) {
    *ledger = (moe_ledger){.host_cap = SIZE_MAX, .host_limit = SIZE_MAX};
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&ledger->lock, &recursive);
    pthread_mutexattr_destroy(&recursive);
}

size_t moe_ledger_asked(const moe_ledger *ledger, moe_tier tier) {
    size_t least = SIZE_MAX;
    for (const moe_grant *grant = ledger->grants; grant; grant = grant->next)
        if (grant->account[tier].asked)
            least = moe_min(least, grant->account[tier].budget);
    return least == SIZE_MAX ? 0 : least;
}

// What the process holds besides its models: the most that any of them was planned with.
static size_t outside(const moe_ledger *ledger, moe_tier tier) {
    size_t most = 0;
    for (const moe_grant *grant = ledger->grants; grant; grant = grant->next)
        most = moe_max(most, grant->account[tier].outside);
    return most;
}

size_t moe_ledger_committed(const moe_ledger *ledger, moe_tier tier) {
    size_t bytes = 0;
    for (const moe_grant *grant = ledger->grants; grant; grant = grant->next) {
        const moe_account *account = &grant->account[tier];
        if (account->budget)
            bytes += account->fixed + (tier == MOE_TIER_HOST ? account->least : account->floor) +
                     (size_t)2 * EDGES;
    }
    return bytes;
}

size_t moe_ledger_granted(const moe_ledger *ledger, moe_tier tier) {
    size_t bytes = 0;
    for (const moe_grant *grant = ledger->grants; grant; grant = grant->next)
        bytes += grant->account[tier].granted;
    return bytes;
}

static size_t in_use(moe_grant *grant, moe_tier tier) {
    return grant->ops && grant->account[tier].budget ? grant->ops->in_use(grant, tier) : 0;
}

size_t moe_ledger_in_use(const moe_ledger *ledger, moe_tier tier) {
    size_t bytes = 0;
    for (moe_grant *grant = ledger->grants; grant; grant = grant->next)
        bytes += in_use(grant, tier);
    return bytes;
}

size_t moe_ledger_unfilled(const moe_ledger *ledger) {
    size_t bytes = 0;
    for (moe_grant *grant = ledger->grants; grant; grant = grant->next)
        bytes += grant->ops ? grant->ops->unfilled(grant) : 0;
    return bytes;
}

size_t moe_ledger_resident(const moe_ledger *ledger) {
    size_t bytes = 0;
    for (moe_grant *grant = ledger->grants; grant; grant = grant->next)
        bytes += grant->ops ? grant->ops->resident(grant) : 0;
    return bytes;
}

void moe_ledger_add(moe_ledger *ledger, moe_grant *grant) {
    grant->next = ledger->grants;
    ledger->grants = grant;
}

void moe_ledger_remove(moe_ledger *ledger, moe_grant *grant) {
    moe_grant **link = &ledger->grants;
    while (*link && *link != grant)
        link = &(*link)->next;
    if (*link)
        *link = grant->next;
}

void moe_ledger_note_use(moe_ledger *ledger, moe_grant *grant, double now) {
    grant->last_used = now;
    moe_ledger_remove(ledger, grant);
    moe_ledger_add(ledger, grant);
}

// What the budget leaves for all rooms together.
static size_t for_rooms(const moe_ledger *ledger, moe_tier tier) {
    size_t budget = 0, count = 0;
    size_t taken = outside(ledger, tier) + (tier == MOE_TIER_HOST ? ledger->lent : 0);
    for (const moe_grant *grant = ledger->grants; grant; grant = grant->next) {
        budget = moe_max(budget, grant->account[tier].budget);
        taken += grant->account[tier].fixed;
        count += grant->account[tier].budget > 0;
    }
    size_t asked = moe_ledger_asked(ledger, tier);
    budget = asked ? asked : budget;
    taken += moe_kernel_share(tier, budget) + (count > 1 ? count * EDGES : 0);
    return budget - moe_min(budget, taken);
}

size_t moe_ledger_most_floor(const moe_ledger *ledger, const moe_grant *grant, moe_tier tier) {
    size_t left = for_rooms(ledger, tier);
    for (const moe_grant *other = ledger->grants; other; other = other->next)
        left -= other == grant ? 0 : moe_min(left, other->account[tier].floor);
    return left;
}

static bool stepped_lately(const moe_grant *grant, double now) {
    return now - grant->last_used < AT_WORK;
}

size_t moe_ledger_attainable(const moe_ledger *ledger, const moe_grant *grant, moe_tier tier,
                             double now) {
    const moe_account *own = &grant->account[tier];
    if (tier == MOE_TIER_DEVICE)
        return own->granted;
    size_t total = moe_min(for_rooms(ledger, tier), ledger->host_limit), left = total, working = 1;
    for (const moe_grant *other = ledger->grants; other; other = other->next)
        working += other != grant && stepped_lately(other, now);
    for (const moe_grant *other = ledger->grants; other; other = other->next) {
        const moe_account *account = &other->account[tier];
        size_t share = stepped_lately(other, now) ? moe_min(account->granted, total / working) : 0;
        left -= other == grant ? 0 : moe_min(left, moe_max(account->floor, share));
    }
    return moe_max(own->granted, moe_min(own->most, left));
}

typedef struct {
    moe_ledger *ledger;
    moe_tier tier;
    double now;
    size_t left;
} dealer;

// When none is at work, the one that was last keeps the benefit.
static bool at_work(const dealer *self, const moe_grant *grant) {
    return grant == self->ledger->grants || stepped_lately(grant, self->now);
}

static void deal(dealer *self, moe_grant *grant, size_t wanted, size_t most_more) {
    moe_account *account = &grant->account[self->tier];
    wanted = grant->ops ? moe_min(wanted, account->most) : 0;
    size_t more =
        moe_min(wanted - moe_min(wanted, account->target), moe_min(most_more, self->left));
    account->target += more;
    self->left -= more;
}

// In equal parts, round after round, to those at work that are within `ahead` of what they use.
static void deal_evenly(dealer *self, size_t ahead) {
    size_t count = 0;
    for (const moe_grant *grant = self->ledger->grants; grant; grant = grant->next)
        count += at_work(self, grant);
    for (size_t before = 0; count && self->left && self->left != before;) {
        before = self->left;
        for (moe_grant *grant = self->ledger->grants; grant; grant = grant->next)
            if (at_work(self, grant))
                deal(self, grant, ahead == SIZE_MAX ? ahead : in_use(grant, self->tier) + ahead,
                     moe_ceil_div(before, count));
    }
}

static void set_targets(moe_ledger *ledger, moe_tier tier, size_t total, double now) {
    dealer self = {ledger, tier, now, total};
    for (moe_grant *grant = ledger->grants; grant; grant = grant->next) {
        grant->account[tier].target = grant->account[tier].floor;
        self.left -= moe_min(self.left, grant->account[tier].floor);
    }
    deal_evenly(&self, tier == MOE_TIER_HOST ? total / GROWTH_SHARE : SIZE_MAX);
    for (moe_grant *grant = ledger->grants; grant; grant = grant->next)
        if (!at_work(&self, grant))
            deal(&self, grant, in_use(grant, tier), SIZE_MAX);
    deal_evenly(&self, SIZE_MAX);
}

static void fit(moe_grant *grant, moe_tier tier, size_t bytes, const moe_grant *own) {
    moe_account *account = &grant->account[tier];
    if (bytes != account->granted)
        account->granted = grant->ops ? grant->ops->fit(grant, tier, bytes, grant == own) : bytes;
}

// Nothing is granted before it has come back from whoever had it.
static bool balance(moe_ledger *ledger, moe_tier tier, moe_grant *own, double now) {
    size_t total = for_rooms(ledger, tier);
    set_targets(ledger, tier, tier == MOE_TIER_HOST ? moe_min(total, ledger->host_cap) : total,
                now);
    for (moe_grant *grant = ledger->grants; grant; grant = grant->next)
        fit(grant, tier, moe_min(grant->account[tier].target, grant->account[tier].granted), own);
    for (moe_grant *grant = ledger->grants; grant; grant = grant->next) {
        const moe_account *account = &grant->account[tier];
        size_t unclaimed = total - moe_min(total, moe_ledger_granted(ledger, tier));
        if (account->target > account->granted)
            fit(grant, tier, moe_min(account->target, account->granted + unclaimed), own);
    }
    return moe_ledger_granted(ledger, tier) <= total &&
           (!own || own->account[tier].granted >= own->account[tier].floor);
}

bool moe_ledger_balance(moe_ledger *ledger, moe_grant *own, double now) {
    bool host = balance(ledger, MOE_TIER_HOST, own, now);
    return balance(ledger, MOE_TIER_DEVICE, own, now) && host;
}

void moe_ledger_wait(moe_ledger *ledger) {
    pthread_mutex_unlock(&ledger->lock);
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    pthread_mutex_lock(&ledger->lock);
}

size_t moe_ledger_spare(const moe_ledger *ledger) {
    return moe_ledger_most_floor(ledger, NULL, MOE_TIER_HOST);
}

static bool floors_are_kept(const moe_ledger *ledger) {
    const moe_grant *any = ledger->grants;
    return !any ||
           any->account[MOE_TIER_HOST].floor <= moe_ledger_most_floor(ledger, any, MOE_TIER_HOST);
}

bool moe_ledger_lend(moe_ledger *ledger, size_t bytes) {
    ledger->lent += bytes;
    while (floors_are_kept(ledger) && !moe_ledger_balance(ledger, NULL, moe_now()))
        moe_ledger_wait(ledger);
    ledger->heap_grown = true;
    if (floors_are_kept(ledger))
        return true;
    ledger->lent -= bytes;
    return false;
}

void moe_ledger_drop_idle_state(moe_ledger *ledger, const moe_grant *own) {
    for (moe_grant *grant = ledger->grants; grant; grant = grant->next)
        if (grant != own && grant->ops)
            grant->ops->drop_idle_state(grant);
}
