// One ZeroMQ connection to one address.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "failover.hpp"

namespace busbar::detail {

/// Names one attempt at a request. It is sent as the envelope, and so comes back in front of the reply.
using Token = std::uint64_t;

struct Established {};
struct Received {
    Token token = 0;
    std::string body;
};
/// What can happen to a connection.
using Event = std::variant<Established, Received, Failure>;

/// A context or a socket of libzmq, with the function that ends it.
using Handle = std::unique_ptr<void, void (*)(void*)>;
Handle new_context();

/// A DEALER socket that connects once. Only `wait` blocks.
///
/// libzmq's own reconnecting is not used: it would not say which requests were lost, and after a refused handshake it
/// blocks every send. ZeroMQ's heartbeats stay off, because they can abort a process on libzmq 4.3.4.
class Dealer {
public:
    /// `serial` must be new in the context. Throws `std::system_error` if connecting cannot begin.
    Dealer(void* context, std::uint64_t serial, const std::string& address, const Curve* curve, int connect_timeout_ms);

    void send(Token token, const std::string& body);
    /// The next thing that has happened. After a `Failure` the dealer is of no more use.
    std::optional<Event> next();
    /// Returns when something may have happened, the descriptor is readable or the time is up.
    void wait(int descriptor, int timeout_ms) const;

private:
    // The monitor outlives the socket, since an event that nobody can read would block libzmq's I/O thread.
    Handle monitor_;
    Handle socket_;
    bool is_established_ = false;
};

}  // namespace busbar::detail
