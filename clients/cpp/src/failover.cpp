#include "failover.hpp"

#include <algorithm>

namespace busbar::detail {

Seconds backoff(std::size_t failures) {
    constexpr Seconds first_pause = 0.02;
    constexpr Seconds longest_pause = 0.5;
    return std::min(first_pause * (1U << std::min<std::size_t>(failures, 10)), longest_pause);
}

bool Failover::has_alternative() const {
    return target_->endpoints().size() > 1 || target_->endpoints().front() != endpoint_;
}

bool Failover::is_refused() const {
    for (const auto& endpoint : target_->endpoints()) {
        // An endpoint that has only dropped its connection may yet take a new one.
        const auto found = failures_.find(endpoint);
        if (found == failures_.end() || found->second == Failure::dropped) return false;
    }
    return std::any_of(failures_.begin(), failures_.end(),
                       [](const auto& each) { return each.second == Failure::refused; });
}

std::optional<std::string> Failover::note_name(const std::string& name) {
    if (name.empty() || name == bus_name_) return std::nullopt;
    // A bus that has been started afresh at one endpoint is only another store, of which readers are told.
    if (bus_name_.empty() || endpoint_ == named_by_) {
        bus_name_ = name;
        named_by_ = endpoint_;
        return std::nullopt;
    }
    return "The endpoints lead to two different buses: " + named_by_ + " was " + bus_name_ + ", and " + endpoint_ +
           " is " + name + ". List only daemons that share one store.";
}

void Failover::note_success() {
    if (failure_count_ == 0) return;
    failure_count_ = 0;
    is_following_hint_ = false;
    failures_.clear();
    const auto& endpoints = target_->endpoints();
    if (const auto found = std::find(endpoints.begin(), endpoints.end(), endpoint_); found != endpoints.end()) {
        index_ = static_cast<std::size_t>(found - endpoints.begin());
    }
}

Seconds Failover::move_on(Failure failure, const std::string& leader) {
    failures_[endpoint_] = failure;
    const auto& endpoints = target_->endpoints();
    // Two hints are never followed in a row, so a stale hint cannot keep an endpoint from being tried.
    is_following_hint_ = !is_following_hint_ && leader != endpoint_ && is_endpoint(leader);
    if (is_following_hint_) {
        endpoint_ = leader;
    } else {
        index_ = (index_ + 1) % endpoints.size();
        endpoint_ = endpoints[index_];
    }
    ++failure_count_;
    return failure_count_ <= endpoints.size() ? 0 : backoff(failure_count_ - endpoints.size() - 1);
}

std::string Failover::diagnosis() const {
    std::string text;
    for (const auto& [endpoint, failure] : failures_) {
        if (!text.empty()) text += ' ';
        text += explain(endpoint, failure);
    }
    return text;
}

std::string Failover::explain(const std::string& endpoint, Failure failure) const {
    const Curve* curve = target_->curve_for(endpoint);
    switch (failure) {
        case Failure::no_descriptors:
            return "This process has no file descriptor left for a connection to " + endpoint + ". Raise `ulimit -n`.";
        case Failure::unknown_host:
            return endpoint + " names an unknown host. Is it spelt right, and is the name server up?";
        case Failure::slow_lookup:
            return "The look-up of the host in " + endpoint + " has not ended. Is the name server up?";
        case Failure::unreachable:
            return endpoint + " cannot be reached. Is the daemon running" +
                   (is_ipc(endpoint) ? ", and may this user write to the socket?" : " there?");
        case Failure::handshake:
            return "The handshake with " + endpoint + " failed. " +
                   (curve != nullptr ? "Is the server key right, and does the daemon use CURVE?"
                                     : "Is it the commands socket, and does it need CURVE?");
        case Failure::refused: {
            std::string who = is_ipc(endpoint) ? "this user" : "a client with no key";
            if (curve != nullptr) who = "the public key " + curve->public_key;
            return endpoint + " refused " + who + ". Is it listed under [clients]?";
        }
        case Failure::dropped:
            return endpoint + " closed the connection.";
        case Failure::silent:
            return endpoint + " is silent. Is the daemon frozen, or the network down?";
        case Failure::standby:
            return endpoint + " is a standby.";
        case Failure::other_bus:
            return endpoint + " is another bus.";
    }
    return {};
}

}  // namespace busbar::detail
