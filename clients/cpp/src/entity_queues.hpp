// The order of the commands to each entity.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "call.hpp"

namespace busbar::detail {

/// Only the first command for each entity has its turn: it alone is retried, and only its time-out runs.
/// Those behind it may be sent ahead, each naming the one before, so that the daemon runs none out of order.
/// A batch joins the queues of all its entities at once, so no two calls can wait for each other.
class EntityQueues {
public:
    /// Returns whether it is the call's turn already.
    bool add(const CallPointer& call);
    /// Removes a call that has had its turn, and returns those whose turn it is now.
    std::vector<CallPointer> remove(const Call& call);
    /// Returns all that wait for a call which has its turn, directly or through a batch.
    /// It removes them, apart from those that are out.
    std::vector<CallPointer> cut_behind(const Call& call);
    /// Removes and returns all that wait.
    std::vector<CallPointer> clear();

    /// Has `send` send each call that may now go ahead of its turn.
    void send_ahead(const std::function<void(const CallPointer& call, const Call& before)>& send);
    /// Notes that a call must be sent again, and with it all that were sent behind it.
    void go_back(const Call& call);

private:
    static constexpr std::size_t widest_window = 1000;

    struct Queue {
        std::deque<CallPointer> calls;
        /// How many may be out. It grows by one with each that ends, and so doubles with each round.
        std::size_t window = widest_window;
        /// The index from which to look for calls to send ahead.
        std::size_t next = 1;
    };

    [[nodiscard]] bool has_turn(const Call& call) const;
    void cut(const Call& call, std::vector<CallPointer>& behind);

    std::unordered_map<std::string, Queue> queues_;
    /// The entities that may have a call to send ahead.
    std::unordered_set<std::string> changed_;
};

}  // namespace busbar::detail
