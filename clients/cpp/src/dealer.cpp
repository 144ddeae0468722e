#include "dealer.hpp"

#include <zmq.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

namespace busbar::detail {
namespace {

constexpr int watched_events = ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_CLOSED | ZMQ_EVENT_DISCONNECTED |
                               ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                               ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL;

void require(bool has_succeeded, const char* function) {
    if (!has_succeeded) throw std::system_error(zmq_errno(), std::generic_category(), function);
}

void set_option(const Handle& socket, int name, int value) {
    require(zmq_setsockopt(socket.get(), name, &value, sizeof value) == 0, "zmq_setsockopt");
}

void set_option(const Handle& socket, int name, const std::string& value) {
    require(zmq_setsockopt(socket.get(), name, value.c_str(), value.size() + 1) == 0, "zmq_setsockopt");
}

Handle new_socket(void* context, int kind) {
    Handle socket(zmq_socket(context, kind), [](void* each) {
        zmq_socket_monitor(each, nullptr, 0);
        zmq_close(each);
    });
    require(socket != nullptr, "zmq_socket");
    set_option(socket, ZMQ_LINGER, 0);
    return socket;
}

/// The first and the last frame of the next message, if one is there.
std::optional<std::pair<std::string, std::string>> receive(const Handle& socket) {
    std::optional<std::pair<std::string, std::string>> frames;
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    const std::unique_ptr<zmq_msg_t, int (*)(zmq_msg_t*)> closer(&frame, zmq_msg_close);
    // The thread takes no signals, so no call is interrupted. A message's frames all arrive together.
    while (zmq_msg_recv(&frame, socket.get(), ZMQ_DONTWAIT) >= 0) {
        auto& text = frames ? frames->second : frames.emplace().first;
        text.assign(static_cast<const char*>(zmq_msg_data(&frame)), zmq_msg_size(&frame));
        if (zmq_msg_more(&frame) == 0) break;
    }
    return frames;
}

template <class Number>
Number leading_number(const std::string& bytes) {
    Number number = 0;
    if (bytes.size() >= sizeof number) std::memcpy(&number, bytes.data(), sizeof number);
    return number;
}

}  // namespace

Handle new_context() {
    Handle context(zmq_ctx_new(), [](void* each) {
        while (zmq_ctx_term(each) != 0 && zmq_errno() == EINTR) continue;
    });
    require(context != nullptr, "zmq_ctx_new");
    return context;
}

Dealer::Dealer(void* context, std::uint64_t serial, const std::string& address, const Curve* curve,
               int connect_timeout_ms)
    : monitor_(new_socket(context, ZMQ_PAIR)), socket_(new_socket(context, ZMQ_DEALER)) {
    // With reconnecting turned off, libzmq aborts if a connection ends between the frames of a reply that is being
    // read. The owner hears of the end and closes the socket long before an hour has passed.
    set_option(socket_, ZMQ_RECONNECT_IVL, 3'600'000);
    set_option(socket_, ZMQ_CONNECT_TIMEOUT, connect_timeout_ms);
    // libzmq 4.3.4 can abort if a peer hangs up while input is stopped at the mark. The window bounds both queues.
    set_option(socket_, ZMQ_SNDHWM, 0);
    set_option(socket_, ZMQ_RCVHWM, 0);
    set_option(socket_, ZMQ_TCP_KEEPALIVE, 1);
    set_option(socket_, ZMQ_IPV6, address.rfind("tcp://[", 0) == 0 ? 1 : 0);
    if (curve != nullptr) {
        set_option(socket_, ZMQ_CURVE_SERVERKEY, curve->server_key);
        set_option(socket_, ZMQ_CURVE_PUBLICKEY, curve->public_key);
        set_option(socket_, ZMQ_CURVE_SECRETKEY, curve->secret_key);
    }
    const auto events = "inproc://monitor-" + std::to_string(serial);
    require(zmq_socket_monitor(socket_.get(), events.c_str(), watched_events) == 0, "zmq_socket_monitor");
    require(zmq_connect(monitor_.get(), events.c_str()) == 0, "zmq_connect");
    require(zmq_connect(socket_.get(), address.c_str()) == 0, "zmq_connect");
}

void Dealer::send(Token token, const std::string& body) {
    // With no high-water mark a send fails only once the connection has ended, which the monitor then reports.
    if (zmq_send(socket_.get(), &token, sizeof token, ZMQ_DONTWAIT | ZMQ_SNDMORE) >= 0) {
        zmq_send(socket_.get(), body.data(), body.size(), ZMQ_DONTWAIT);
    }
}

std::optional<Event> Dealer::next() {
    if (auto reply = receive(socket_)) return Received{leading_number<Token>(reply->first), std::move(reply->second)};
    const auto news = receive(monitor_);
    if (!news) return std::nullopt;
    if (is_established_) return Failure::dropped;
    switch (leading_number<std::uint16_t>(news->first)) {
        case ZMQ_EVENT_HANDSHAKE_SUCCEEDED:
            is_established_ = true;
            return Established{};
        case ZMQ_EVENT_CLOSED:
            return Failure::unreachable;
        case ZMQ_EVENT_HANDSHAKE_FAILED_AUTH:
            return Failure::refused;
        default:
            return Failure::handshake;
    }
}

void Dealer::wait(int descriptor, int timeout_ms) const {
    std::array<zmq_pollitem_t, 3> items{
        {{socket_.get(), 0, ZMQ_POLLIN, 0}, {monitor_.get(), 0, ZMQ_POLLIN, 0}, {nullptr, descriptor, ZMQ_POLLIN, 0}}};
    zmq_poll(items.data(), static_cast<int>(items.size()), timeout_ms);
}

}  // namespace busbar::detail
