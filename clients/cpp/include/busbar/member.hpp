// Sharing a topic's changes with the other members of a group.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

#include "busbar/client.hpp"

namespace busbar {

/// A member's handler throws it to park its change at once, since no retry would help.
struct Park : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct MemberOptions {
    /// The prefix that the group covers. The first member fixes it. Default: the group's, or at first everything.
    std::optional<std::string> topic{};
    /// Whether a new group leaves out the changes that there are already.
    bool from_head = false;
    /// The most changes to take at once. A slow handler gets fewer.
    int limit = 100;
    /// How long the others wait for this member's changes if it dies. It is extended while the handler runs.
    Duration lease = std::chrono::seconds(30);
};

/// A member of a group. Each change is handled at least once, and each entity's changes in order.
class Member {
public:
    explicit Member(std::string group, MemberOptions options = {});

    /// Calls `handle` for each change of this member's share, on this thread, until `stop`. It waits out any outage.
    ///
    /// If `handle` throws, its change is tried again and in the end parked, and only that entity waits meanwhile.
    /// This throws `Gone` if retention has overtaken the group, and `Forbidden` if the client may not read the topic.
    void run(const Client& client, const std::function<void(const Change&)>& handle);
    /// Has `run` finish the change that it is on, give the rest back and return, for good.
    /// Any thread or signal handler may call it.
    void stop() noexcept { is_stopping_ = true; }

private:
    std::string group_;
    MemberOptions options_;
    std::atomic<bool> is_stopping_{false};
};

}  // namespace busbar
