// Which endpoint to try next, and what to say when none worked.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>

#include "system.hpp"
#include "target.hpp"

namespace busbar::detail {

/// Why a connection was given up.
enum class Failure {
    no_descriptors,
    unknown_host,
    slow_lookup,
    unreachable,
    handshake,
    refused,
    dropped,
    silent,
    standby,
    other_bus
};

/// The pause after so many failures in a row.
Seconds backoff(std::size_t failures);

/// Tries the endpoints in turn, and also any that a standby names as the leader's.
class Failover {
public:
    explicit Failover(const Target& target) : target_(&target), endpoint_(target.endpoints().front()) {}

    [[nodiscard]] const std::string& endpoint() const { return endpoint_; }
    [[nodiscard]] bool has_alternative() const;
    /// Whether a daemon has refused this client, and every other endpoint has been tried in vain too.
    [[nodiscard]] bool is_refused() const;
    /// What has gone wrong at each endpoint since the last success.
    [[nodiscard]] std::string diagnosis() const;
    [[nodiscard]] std::string explain(const std::string& endpoint, Failure failure) const;

    /// Takes the name that the present endpoint gives its bus. Returns what is wrong, if another has given another.
    std::optional<std::string> note_name(const std::string& name);
    void note_success();
    /// Chooses the next endpoint, and returns how long to pause before trying it.
    Seconds move_on(Failure failure, const std::string& leader);

private:
    const Target* target_;
    std::string endpoint_;
    std::size_t index_ = 0;
    bool is_following_hint_ = false;
    std::size_t failure_count_ = 0;
    std::map<std::string, Failure> failures_;
    std::string bus_name_;
    std::string named_by_;
};

}  // namespace busbar::detail
