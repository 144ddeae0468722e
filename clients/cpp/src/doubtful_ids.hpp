// The ids of commands that may or may not have been applied.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "system.hpp"

namespace busbar::detail {

/// A caller may send such an id again. The daemon then needs its age, to tell an id that is new from one that it has
/// forgotten. Only the latest are kept.
class DoubtfulIds {
public:
    [[nodiscard]] std::optional<Seconds> first_sent_at(const std::string& id) const {
        const auto found = first_sent_at_.find(id);
        return found == first_sent_at_.end() ? std::nullopt : std::make_optional(found->second);
    }

    void remember(const std::string& id, Seconds first_sent_at) {
        if (!first_sent_at_.emplace(id, first_sent_at).second) return;
        order_.push_back(id);
        if (order_.size() <= limit) return;
        first_sent_at_.erase(order_.front());
        order_.pop_front();
    }

private:
    static constexpr std::size_t limit = 100'000;
    std::unordered_map<std::string, Seconds> first_sent_at_;
    std::deque<std::string> order_;
};

}  // namespace busbar::detail
