// What the daemon's replies hold.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

namespace busbar {

using Json = nlohmann::json;
using Duration = std::chrono::milliseconds;
using Time = std::chrono::system_clock::time_point;
using Meta = std::map<std::string, std::string>;
/// A change's number in the journal. An entity's version is the seq of its latest change, or 0 if it does not exist.
using Seq = std::int64_t;

/// A public fact that a command announced.
struct Notice {
    std::string name;
    Json data;
};

/// A command's success, which is on disk.
struct Reply {
    std::string id;
    /// The change that the command made, if it made one.
    std::optional<Seq> seq;
    Seq version = 0;
    /// The entity's view. It is null if the entity does not exist, or this client may not read it.
    Json state;
    std::vector<Notice> notices;
    Json result;
    /// Whether the id had been used before, so that this is the first outcome again.
    bool duplicate = false;
    /// The flow's trace, if the command waited for it.
    Json flow;
};

/// A batch's success, with a reply for each of its steps.
struct BatchReply {
    std::string id;
    std::vector<Reply> replies;
    bool duplicate = false;
    Json flow;
};

/// The link that keeps an entity's copy on this bus.
struct Link {
    std::string name;
    /// If not, the copy may be out of date.
    bool connected = false;
    /// The time since the entity's home last answered, if it has.
    std::optional<Duration> last_contact;
};

struct Entity {
    std::string key;
    Seq version = 0;
    /// It is null if the entity does not exist.
    Json state;
    /// Only `get` gives it, and only for a copy.
    std::optional<Link> link{};
};

/// Where a change that a link has copied was made: its `seq` and `time` on the home bus.
struct Origin {
    std::string link;
    Seq seq = 0;
    Time time;
};

/// The record of a command that altered its entity or announced something.
struct Change {
    Seq seq = 0;
    /// The seq of the entity's previous change, or 0.
    Seq prev = 0;
    Time time;
    std::string plugin;
    std::string key;
    std::string command;
    std::string id;
    /// The view afterwards. It is null if the entity does not exist.
    Json state;
    std::vector<Notice> notices;
    std::optional<Origin> origin;
    /// An object with the other fields that only some changes have, such as `meta`, `client`, `cause` and `batch`.
    Json more;
};

}  // namespace busbar
