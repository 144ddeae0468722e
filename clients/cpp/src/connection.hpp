// The thread that serves a client, and the way to it from the others.
#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "call.hpp"
#include "transport.hpp"

namespace busbar::detail {

class Dispatcher;

/// Any thread may use it. Its own thread runs none of the program's code.
class Connection {
public:
    explicit Connection(const ClientOptions& options);
    ~Connection() { close(); }
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    Connection(Connection&&) = delete;
    Connection& operator=(Connection&&) = delete;

    [[nodiscard]] Seconds timeout() const { return timeout_; }

    /// Starts a command or a batch, once the window has room.
    template <class Value>
    std::future<Value> start(Request request, Value (*read)(Json)) {
        const auto call = std::make_shared<Call>();
        call->request = std::move(request);
        auto future = promise_for(*call, read);
        submit(call);
        return future;
    }

    /// The result of a bus command.
    Json ask(const std::string& verb, Json arguments);

    struct Question {
        CallPointer call;
        std::future<Json> result;
    };
    /// Sends a bus command, and does not wait.
    Question pose(Request request);
    /// Its result, or nothing if `gives_up` comes true first. That is checked every few milliseconds.
    std::optional<Json> await_unless(Question question, const std::function<bool()>& gives_up);
    std::optional<Json> ask_unless(Request request, const std::function<bool()>& gives_up) {
        return await_unless(pose(std::move(request)), gives_up);
    }

    void flush();
    void close() noexcept;
    /// Control characters in the text are escaped.
    void log(LogLevel level, const std::string& text);

private:
    template <class Value>
    std::future<Value> promise_for(Call& call, Value (*read)(Json)) {
        const auto promise = std::make_shared<std::promise<Value>>();
        call.when_over = [this, promise, read, is_command = counts(call)](Json reply, const std::exception_ptr& error) {
            if (error) {
                promise->set_exception(error);
            } else {
                promise->set_value(read(std::move(reply)));
            }
            if (is_command) leave_window();
        };
        return promise->get_future();
    }

    /// Whether a call takes room in the window.
    static bool counts(const Call& call) { return !call.request.entities.empty(); }
    void submit(const CallPointer& call);
    void abandon(const CallPointer& call);
    void leave_window();
    void serve();
    /// Returns false once the client is closed.
    bool take_arrivals(Dispatcher& dispatcher);

    const Seconds timeout_;
    const std::size_t window_;
    const Target target_;
    Wakeup wakeup_;
    Transport transport_{target_};

    std::mutex log_mutex_;
    const std::function<void(LogLevel, const std::string&)> log_;

    std::mutex mutex_;
    std::condition_variable window_changed_;
    std::vector<CallPointer> submitted_;
    std::vector<CallPointer> abandoned_;
    std::size_t under_way_ = 0;
    bool is_closed_ = false;

    std::once_flag joined_;
    std::thread thread_;
};

}  // namespace busbar::detail
