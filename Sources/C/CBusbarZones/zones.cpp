#include "zones.h"

#include <cctz/civil_time.h>
#include <cctz/time_zone.h>
#include <sys/stat.h>

#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>

struct BusbarZone {
    cctz::time_zone rules;
};

namespace {

using Moment = cctz::time_point<cctz::seconds>;

bool is_in_database(const std::string &name) {
    const char *folder = std::getenv("TZDIR");
    const std::string path = std::string(folder != nullptr && *folder != 0 ? folder : "/usr/share/zoneinfo") + "/" + name;
    struct stat status {};
    return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

}  // namespace

const BusbarZone *busbar_zone_named(const char *name) {
    static std::mutex mutex;
    static auto *const zones = new std::map<std::string, BusbarZone>();
    const std::lock_guard<std::mutex> lock(mutex);
    auto known = zones->find(name);
    if (known != zones->end()) return &known->second;
    // cctz remembers every name that it is asked for, so it is asked only for those of the database.
    BusbarZone zone;
    if (std::string(name) != "UTC" && !(is_in_database(name) && cctz::load_time_zone(name, &zone.rules))) return nullptr;
    return &zones->emplace(name, zone).first->second;
}

int busbar_zone_offset(const BusbarZone *zone, int64_t moment) {
    return zone->rules.lookup(Moment(cctz::seconds(moment))).offset;
}

BusbarMoments busbar_zone_moments(const BusbarZone *zone, int64_t local) {
    const auto found = zone->rules.lookup(cctz::civil_second() + local);
    const auto seconds = [](Moment moment) { return moment.time_since_epoch().count(); };
    if (found.kind == cctz::time_zone::civil_lookup::SKIPPED) return {0, seconds(found.trans), seconds(found.trans)};
    return {found.kind == cctz::time_zone::civil_lookup::UNIQUE ? 1 : 2, seconds(found.pre), seconds(found.post)};
}
