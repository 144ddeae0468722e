// Opens an endpoint by looking up its addresses and then trying each in turn.
#pragma once

#include <deque>
#include <future>
#include <map>
#include <optional>
#include <string>

#include "dealer.hpp"

namespace busbar::detail {

/// Has one connection at a time. Only `wait` blocks.
///
/// libzmq could resolve names itself. But it tries only one address of one family, does not say when a name is unknown,
/// and cannot be closed while it waits for a name server.
class Transport {
public:
    explicit Transport(const Target& target) : target_(&target) {}

    void open(const std::string& endpoint);
    void send(Token token, const std::string& body);
    void close();
    /// Whether opening is waiting for a name server.
    [[nodiscard]] bool is_looking_up() const { return lookups_.count(endpoint_) != 0; }

    /// The next thing that has happened. After a `Failure` it must be closed.
    std::optional<Event> next();
    /// Returns when something may have happened, the descriptor is readable or the time is up.
    void wait(int descriptor, Seconds timeout) const;

private:
    using Addresses = std::deque<std::string>;
    std::optional<Event> try_next_address();

    const Target* target_;
    Handle context_ = new_context();
    /// A look-up outlives the attempt that began it, so that a slow name server's answer is used in the end.
    std::map<std::string, std::future<Addresses>> lookups_;
    /// It is empty while the transport is closed.
    std::string endpoint_;
    Addresses untried_;
    std::optional<Dealer> dealer_;
    std::uint64_t dealer_count_ = 0;
};

}  // namespace busbar::detail
