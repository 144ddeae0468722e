#include "connection.hpp"

#include <cstdio>
#include <string_view>

#include "dispatcher.hpp"
#include "encoding.hpp"
#include "fault.hpp"

namespace busbar::detail {
namespace {

// A signal handler can set a flag but not notify, so a wait that may be given up looks this often.
constexpr Duration give_up_check{20};

Json result_of(Json reply) { return take(reply, "result"); }

/// Users' text must not end a line of the log, or steer a terminal.
std::string without_controls(const std::string& text) {
    constexpr std::string_view digits = "0123456789abcdef";
    std::string shown;
    for (const char each : text) {
        const unsigned byte = static_cast<unsigned char>(each);
        const bool is_c1 = byte >= 0x80 && byte <= 0x9f && !shown.empty() && shown.back() == '\xc2';
        if (is_c1) shown.pop_back();
        if (is_c1 || byte < 0x20 || byte == 0x7f) {
            shown.append("\\u00").append({digits[byte >> 4U], digits[byte & 15U]});
        } else {
            shown += each;
        }
    }
    return shown;
}

}  // namespace

Connection::Connection(const ClientOptions& options)
    : timeout_(seconds_of(options.timeout)),
      window_(options.window),
      target_(options.endpoints, options.server_key, options.secret_key_file),
      log_(options.log) {
    if (timeout_ <= 0) throw std::invalid_argument("timeout must be above 0.");
    if (window_ == 0) throw std::invalid_argument("window must be at least 1.");
    thread_ = start_thread([this] { serve(); });
}

Json Connection::ask(const std::string& verb, Json arguments) {
    return start(bus_request(verb, std::move(arguments), timeout_), result_of).get();
}

Connection::Question Connection::pose(Request request) {
    const auto call = std::make_shared<Call>();
    call->request = std::move(request);
    Question question{call, promise_for(*call, result_of)};
    submit(call);
    return question;
}

std::optional<Json> Connection::await_unless(Question question, const std::function<bool()>& gives_up) {
    while (question.result.wait_for(give_up_check) != std::future_status::ready) {
        if (!gives_up()) continue;
        abandon(question.call);
        return std::nullopt;
    }
    return std::make_optional(question.result.get());
}

void Connection::flush() {
    std::unique_lock lock(mutex_);
    window_changed_.wait(lock, [this] { return under_way_ == 0; });
}

void Connection::close() noexcept {
    {
        const std::lock_guard lock(mutex_);
        is_closed_ = true;
    }
    window_changed_.notify_all();
    wakeup_.set();
    std::call_once(joined_, [this] { thread_.join(); });
}

void Connection::log(LogLevel level, const std::string& text) {
    const auto line = without_controls(text);
    const std::lock_guard lock(log_mutex_);
    if (log_) {
        log_(level, line);
    } else {
        static_cast<void>(std::fputs(("busbar: " + line + "\n").c_str(), stderr));
    }
}

void Connection::submit(const CallPointer& call) {
    std::unique_lock lock(mutex_);
    if (counts(*call)) window_changed_.wait(lock, [this] { return under_way_ < window_ || is_closed_; });
    if (is_closed_) throw Error(fault("closed", "The client is closed.", call->request.id));
    submitted_.push_back(call);
    if (counts(*call)) ++under_way_;
    const bool is_first = submitted_.size() == 1;
    lock.unlock();
    if (is_first) wakeup_.set();
}

void Connection::abandon(const CallPointer& call) {
    const std::lock_guard lock(mutex_);
    abandoned_.push_back(call);
    wakeup_.set();
}

void Connection::leave_window() {
    const std::lock_guard lock(mutex_);
    --under_way_;
    window_changed_.notify_all();
}

void Connection::serve() {
    Dispatcher dispatcher(target_, transport_);
    while (take_arrivals(dispatcher)) {
        try {
            while (const auto event = transport_.next()) dispatcher.handle(*event, now());
            dispatcher.advance(now());
            transport_.wait(wakeup_.descriptor(), dispatcher.wake_at() - now());
        } catch (const std::system_error& error) {
            dispatcher.fail_all("closed", std::string("The connection has failed: ") + error.what() + ".");
        }
    }
    dispatcher.fail_all("closed", "The client is closed.");
}

bool Connection::take_arrivals(Dispatcher& dispatcher) {
    wakeup_.clear();
    std::unique_lock lock(mutex_);
    const auto submitted = std::exchange(submitted_, {});
    const auto abandoned = std::exchange(abandoned_, {});
    const bool is_open = !is_closed_;
    lock.unlock();
    for (const auto& call : submitted) dispatcher.submit(call);
    for (const auto& call : abandoned) dispatcher.abandon(call);
    return is_open;
}

}  // namespace busbar::detail
