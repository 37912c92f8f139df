// Prime numbers, for the sizes of hash tables.
#pragma once

#include <stdint.h>

// The least prime from `number` on.
static inline uint64_t moe_prime_from(uint64_t number) {
    number = number < 2 ? 2 : number;
    for (uint64_t divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0) {
            number++;
            divisor = 1;
        }
    return number;
}
