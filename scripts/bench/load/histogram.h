// Counts values of any size in constant memory, each to within 1 part in 256.
#pragma once

#include <stdint.h>

enum { PRECISION_BITS = 8 };

typedef struct {
    uint64_t total;
    uint64_t counts[64 - PRECISION_BITS][2 << PRECISION_BITS];
} Histogram;

static inline void histogram_add(Histogram *histogram, uint64_t value) {
    int shift = 63 - PRECISION_BITS - __builtin_clzll(value | 1 << PRECISION_BITS);
    histogram->counts[shift][value >> shift]++;
    histogram->total++;
}

// The value that `share` of all values do not exceed, rounded up to the end of its bucket. It is 0 if there are none.
static inline uint64_t histogram_quantile(const Histogram *histogram, double share) {
    uint64_t seen = 0;
    for (int shift = 0; shift < 64 - PRECISION_BITS; shift++) {
        for (uint64_t bucket = 0; bucket < 2 << PRECISION_BITS; bucket++) {
            seen += histogram->counts[shift][bucket];
            if ((double)seen >= share * (double)histogram->total) return ((bucket + 1) << shift) - 1;
        }
    }
    return UINT64_MAX;
}
