// Reading the journal without loss.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "busbar/client.hpp"

namespace busbar {

/// Where a reader is in the journal. It converts to and from `Json`, so that it can be saved.
struct Place {
    /// The seq to go on after. Default: the consumer's place, else just before the oldest change that is retained.
    std::optional<Seq> after{};
    /// With these two the daemon notices that its history was rewound.
    std::string store{};
    std::string term{};
    /// With this it notices that a right to read was lost.
    std::optional<std::vector<std::string>> readable{};
    /// Accepts the holes that a plugin's own retention has left above `after`.
    bool sparse = false;
};

void to_json(Json& json, const Place& place);
void from_json(const Json& json, Place& place);

struct FollowOptions {
    /// Where to begin. Give at most one of `from`, `since` and `from_head`.
    Place from{};
    /// Begins with the first change at or after this time.
    std::optional<Time> since{};
    /// Begins with the first change after the follower's construction.
    bool from_head = false;
    /// Ends at what was the head when reading began.
    bool until_head = false;
    /// A name under which the daemon keeps the place. That moves when a page has been read and `next` is called again,
    /// so after a crash up to `limit` changes come again.
    std::string consumer{};
    /// The most changes in a page.
    int limit = 1000;
    /// Is told when changes have been lost to pruning or a rewind. Following then goes on from the oldest that is left.
    /// Without it, `Gone` is thrown.
    std::function<void(const Gone&)> on_gone{};
};

/// A range of every change whose topic `PLUGIN/KEY/` begins with one of up to 64 prefixes, in order.
///
/// Once the daemon has answered, it waits out any outage. It is for one thread, apart from `stop`.
class Follower {
public:
    using iterator = detail::Cursor<Follower, Change>;

    /// No topics, like the topic `""`, means all changes.
    explicit Follower(const Client& client, const std::vector<std::string>& topics = {}, FollowOptions options = {});
    ~Follower();
    Follower(Follower&& other) noexcept;
    Follower& operator=(Follower&& other) noexcept;
    Follower(const Follower&) = delete;
    Follower& operator=(const Follower&) = delete;

    /// Waits for the next change. It gives nothing after `stop`, or at the head with `until_head`.
    std::optional<Change> next();
    iterator begin() { return iterator(*this); }
    static iterator end() { return {}; }

    /// The place just after the change that was given last. A follower that begins there misses and repeats nothing.
    [[nodiscard]] Place place() const;
    /// Moves the consumer to `place()` now. Call it before ending, once the last change has been dealt with.
    void commit();
    /// Ends the range. Any thread or signal handler may call it.
    void stop() noexcept;

private:
    class Reader;
    std::unique_ptr<Reader> reader_;
};

}  // namespace busbar
