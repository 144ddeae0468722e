#include "entity_queues.hpp"

#include <algorithm>

namespace busbar::detail {
namespace {

bool may_follow(const Call& call, const Call& before) {
    if (!call.request.may_overlap || !before.request.may_overlap) return false;
    if (before.is_cut_off() || call.is_cut_off()) return false;
    // One that was answered early may be a repeat, whose id is on record whatever became of those in front of it.
    return before.token != 0 && before.request.id != call.request.id;
}

void take_if_queued(const CallPointer& call, std::vector<CallPointer>& removed) {
    if (call->stage != Call::Stage::queued) return;
    call->stage = Call::Stage::over;
    removed.push_back(call);
}

}  // namespace

bool EntityQueues::add(const CallPointer& call) {
    bool is_first = true;
    for (const auto& entity : call->request.entities) {
        auto& calls = queues_[entity].calls;
        calls.push_back(call);
        if (calls.size() == 1) continue;
        is_first = false;
        changed_.insert(entity);
    }
    return is_first;
}

std::vector<CallPointer> EntityQueues::remove(const Call& call) {
    std::vector<CallPointer> turns;
    for (const auto& entity : call.request.entities) {
        auto& queue = queues_.at(entity);
        queue.calls.pop_front();
        if (queue.calls.empty()) {
            queues_.erase(entity);
            changed_.erase(entity);
            continue;
        }
        queue.window = std::min(queue.window + 1, widest_window);
        if (queue.next > 1) --queue.next;
        changed_.insert(entity);
        if (has_turn(*queue.calls.front())) turns.push_back(queue.calls.front());
    }
    return turns;
}

std::vector<CallPointer> EntityQueues::cut_behind(const Call& call) {
    std::vector<CallPointer> behind;
    go_back(call);
    cut(call, behind);
    for (std::size_t index = 0; index < behind.size(); ++index) {
        // Only a batch leads to other queues.
        if (behind[index]->request.entities.size() > 1) cut(*behind[index], behind);
    }
    return behind;
}

std::vector<CallPointer> EntityQueues::clear() {
    std::vector<CallPointer> removed;
    for (const auto& [entity, queue] : queues_) {
        for (const auto& call : queue.calls) take_if_queued(call, removed);
    }
    queues_.clear();
    changed_.clear();
    return removed;
}

void EntityQueues::send_ahead(const std::function<void(const CallPointer&, const Call&)>& send) {
    for (const auto& entity : changed_) {
        auto& queue = queues_.at(entity);
        for (; queue.next < std::min(queue.window, queue.calls.size()); ++queue.next) {
            const auto& call = queue.calls[queue.next];
            const auto& before = *queue.calls[queue.next - 1];
            if (call->is_out()) continue;
            if (!may_follow(*call, before)) break;
            send(call, before);
        }
    }
    if (!changed_.empty()) changed_.clear();
}

void EntityQueues::go_back(const Call& call) {
    for (const auto& entity : call.request.entities) {
        auto& queue = queues_.at(entity);
        queue.window = 1;
        queue.next = 1;
    }
}

bool EntityQueues::has_turn(const Call& call) const {
    return std::all_of(call.request.entities.begin(), call.request.entities.end(),
                       [&](const auto& entity) { return queues_.at(entity).calls.front().get() == &call; });
}

/// Takes what came after the call out of each of its queues, and the call too if it is over.
void EntityQueues::cut(const Call& call, std::vector<CallPointer>& behind) {
    for (const auto& entity : call.request.entities) {
        const auto found = queues_.find(entity);
        if (found == queues_.end()) continue;
        auto& calls = found->second.calls;
        for (const auto& other : calls) {
            if (other->serial <= call.serial) continue;
            if (other->is_out()) {
                behind.push_back(other);
            } else {
                take_if_queued(other, behind);
            }
        }
        const auto is_over = [](const CallPointer& each) { return each->stage == Call::Stage::over; };
        calls.erase(std::remove_if(calls.begin(), calls.end(), is_over), calls.end());
        if (!calls.empty()) continue;
        queues_.erase(found);
        changed_.erase(entity);
    }
}

}  // namespace busbar::detail
