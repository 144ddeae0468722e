#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// A zone of the system's database. It lasts as long as the process, and any thread may use it.
typedef struct BusbarZone BusbarZone;

/// The moments, in seconds since 1970, that a local time names.
typedef struct {
    /// How many there are: 0 if the clocks skip it, and 2 if it comes twice.
    int count;
    /// For a time that is skipped, both are the moment of the jump.
    int64_t first;
    int64_t last;
} BusbarMoments;

/// Returns NULL if there is no such zone. The name must be a relative path that stays within the database.
const BusbarZone *busbar_zone_named(const char *name);

/// How many seconds the zone's clocks are ahead of UTC at a moment.
int busbar_zone_offset(const BusbarZone *zone, int64_t moment);

/// `local` counts the seconds since the zone's clocks showed the start of 1970, as if they had never been set.
BusbarMoments busbar_zone_moments(const BusbarZone *zone, int64_t local);

#ifdef __cplusplus
}
#endif
