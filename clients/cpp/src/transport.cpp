#include "transport.hpp"

#include <netdb.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <system_error>

namespace busbar::detail {
namespace {

// No descriptor signals the end of a name look-up, so it is checked this often.
constexpr Seconds lookup_check = 0.005;
// An address that does not answer gets this long if its host has another.
constexpr int address_timeout_ms = 2000;

/// The endpoints that libzmq can use for this one without resolving a name. IPv4, the daemon's default, comes first.
std::deque<std::string> resolve(const std::string& endpoint, int flags) {
    if (is_ipc(endpoint)) return {endpoint};
    const auto colon = endpoint.rfind(':');
    const auto start = endpoint.find("//") + 2;
    auto host = endpoint.substr(start, colon - start);
    if (host.front() == '[' && host.back() == ']') host = host.substr(1, host.size() - 2);

    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    hints.ai_flags = flags;
    addrinfo* found = nullptr;
    if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return {};
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);

    std::deque<std::string> addresses;
    for (const int family : {AF_INET, AF_INET6}) {
        for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
            std::array<char, NI_MAXHOST> text{};
            if (each->ai_family != family || getnameinfo(each->ai_addr, each->ai_addrlen, text.data(), NI_MAXHOST,
                                                         nullptr, 0, NI_NUMERICHOST) != 0) {
                continue;
            }
            const std::string number = text.data();
            addresses.push_back("tcp://" + (family == AF_INET ? number : "[" + number + "]") + endpoint.substr(colon));
        }
    }
    return addresses;
}

}  // namespace

void Transport::open(const std::string& endpoint) {
    endpoint_ = endpoint;
    untried_ = resolve(endpoint, AI_NUMERICHOST);
    if (!untried_.empty() || is_looking_up()) return;
    // A look-up cannot be interrupted, so nothing waits for its thread, which owns all that it uses.
    auto lookup = std::make_shared<std::packaged_task<Addresses()>>([endpoint] { return resolve(endpoint, 0); });
    auto addresses = lookup->get_future();
    start_thread([lookup] { (*lookup)(); }).detach();
    lookups_[endpoint] = std::move(addresses);
}

void Transport::send(Token token, const std::string& body) {
    if (dealer_) dealer_->send(token, body);
}

void Transport::close() {
    endpoint_.clear();
    untried_.clear();
    dealer_.reset();
}

std::optional<Event> Transport::next() {
    if (endpoint_.empty()) return std::nullopt;
    if (!dealer_) return try_next_address();
    auto event = dealer_->next();
    const auto* failure = event ? std::get_if<Failure>(&*event) : nullptr;
    if (failure != nullptr && *failure == Failure::unreachable && !untried_.empty()) return try_next_address();
    return event;
}

std::optional<Event> Transport::try_next_address() {
    if (const auto lookup = lookups_.find(endpoint_); lookup != lookups_.end()) {
        if (lookup->second.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return std::nullopt;
        untried_ = lookups_.extract(lookup).mapped().get();
    }
    auto failure = Failure::unknown_host;
    while (!untried_.empty()) {
        const auto address = std::move(untried_.front());
        untried_.pop_front();
        try {
            const int timeout_ms = untried_.empty() ? 0 : address_timeout_ms;
            dealer_.emplace(context_.get(), ++dealer_count_, address, target_->curve_for(endpoint_), timeout_ms);
            return std::nullopt;
        } catch (const std::system_error& error) {
            const int number = error.code().value();
            failure = number == EMFILE || number == ENFILE ? Failure::no_descriptors : Failure::unreachable;
        }
    }
    return failure;
}

void Transport::wait(int descriptor, Seconds timeout) const {
    if (!dealer_ && !endpoint_.empty()) timeout = is_looking_up() ? std::min(timeout, lookup_check) : 0;
    const int timeout_ms = timeout == never ? -1 : static_cast<int>(std::ceil(std::clamp(timeout, 0.0, 3600.0) * 1000));
    if (dealer_) {
        dealer_->wait(descriptor, timeout_ms);
    } else {
        pollfd watched{descriptor, POLLIN, 0};
        poll(&watched, 1, timeout_ms);
    }
}

}  // namespace busbar::detail
