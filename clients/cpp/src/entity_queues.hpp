// The order of the commands to each entity.
#pragma once

#include <algorithm>
#include <list>
#include <string>
#include <unordered_map>
#include <vector>

#include "call.hpp"

namespace busbar::detail {

/// Only one command for each entity is active at a time. Otherwise a retry could arrive after a later command.
/// A batch joins the queues of all its entities at once, so no two calls can wait for each other.
class EntityQueues {
public:
    /// Returns whether it is the call's turn already.
    bool add(const CallPointer& call) {
        for (const auto& entity : call->request.entities) queues_[entity].push_back(call);
        return has_turn(*call);
    }

    /// Removes a call that has had its turn, and returns those whose turn it is now.
    std::vector<CallPointer> remove(const Call& call) {
        std::vector<CallPointer> next;
        for (const auto& entity : call.request.entities) {
            const auto queue = queues_.find(entity);
            queue->second.pop_front();
            if (queue->second.empty()) {
                queues_.erase(queue);
            } else if (has_turn(*queue->second.front())) {
                next.push_back(queue->second.front());
            }
        }
        return next;
    }

    /// Removes and returns all that wait for a call which has its turn, directly or through a batch.
    std::vector<CallPointer> remove_behind(const Call& call) {
        std::vector<CallPointer> removed;
        cut(call, call.serial + 1, removed);
        for (std::size_t index = 0; index < removed.size(); ++index) {
            cut(*removed[index], removed[index]->serial, removed);
        }
        return removed;
    }

    /// Removes and returns all that wait.
    std::vector<CallPointer> clear() {
        std::vector<CallPointer> removed;
        for (const auto& [entity, queue] : queues_) {
            for (const auto& call : queue) take_if_queued(call, removed);
        }
        queues_.clear();
        return removed;
    }

private:
    [[nodiscard]] bool has_turn(const Call& call) const {
        return std::all_of(call.request.entities.begin(), call.request.entities.end(),
                           [&](const auto& entity) { return queues_.at(entity).front().get() == &call; });
    }

    /// Cuts each of the call's queues off at that serial.
    void cut(const Call& call, std::uint64_t serial, std::vector<CallPointer>& removed) {
        for (const auto& entity : call.request.entities) {
            const auto found = queues_.find(entity);
            if (found == queues_.end()) continue;
            auto& queue = found->second;
            for (; !queue.empty() && queue.back()->serial >= serial; queue.pop_back()) {
                take_if_queued(queue.back(), removed);
            }
            if (queue.empty()) queues_.erase(found);
        }
    }

    static void take_if_queued(const CallPointer& call, std::vector<CallPointer>& removed) {
        if (call->stage != Call::Stage::queued) return;
        call->stage = Call::Stage::over;
        removed.push_back(call);
    }

    std::unordered_map<std::string, std::list<CallPointer>> queues_;
};

}  // namespace busbar::detail
