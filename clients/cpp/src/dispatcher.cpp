#include "dispatcher.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "encoding.hpp"
#include "fault.hpp"
#include "json_text.hpp"

namespace busbar::detail {
namespace {

// A long poll looks like a frozen daemon. So one that says nothing for this long while calls are in flight is pinged.
constexpr Seconds ping_after = 1;
// How long a ping may take. With no other endpoint to try, it is better to wait for a daemon that is only slow.
constexpr Seconds ping_timeout = 2;
constexpr Seconds ping_timeout_without_alternative = 15;
// The error `internal` may be retried, but it most often comes from a bug that will not go away.
constexpr int internal_error_limit = 3;
// After a command's time-out, the client waits this long for the daemon to say whether the command has begun.
constexpr Seconds grace = 0.25;
constexpr Token ping_token = 0;

/// Gives null for what is no reply of Busbar's.
Json parse_reply(const std::string& body, const char* undecoded = nullptr) {
    auto reply = undecoded == nullptr ? decode(body) : decode_around(body, undecoded);
    if (!reply || !reply->is_object()) return nullptr;
    if (!flag_in(*reply, "ok") && text_in((*reply)["error"], "code").empty()) return nullptr;
    return std::move(*reply);
}

std::exception_ptr failure_of(const Call& call, const std::string& code, const std::string& message) {
    return exception_of(fault(code, message, call.request.id));
}

std::exception_ptr failure_by_cut(const Call& call) {
    return failure_of(call, "timeout", "An earlier command to its entity timed out. " + call.fate() + call.cut_off_by);
}

}  // namespace

// What the owner does

void Dispatcher::submit(const CallPointer& call) {
    call->serial = ++call_count_;
    recall_earlier_sending(*call);
    if (queues_.add(call)) turns_.push_back(call);
}

void Dispatcher::abandon(const CallPointer& call) {
    if (call->stage == Call::Stage::over) return;
    finish(*call, nullptr, failure_of(*call, "closed", "The request was abandoned."));
}

void Dispatcher::fail_all(const std::string& code, const std::string& message) {
    disconnect();
    auto calls = active_calls();
    const auto queued = queues_.clear();
    // A call with no entity is in no queue.
    std::copy_if(turns_.begin(), turns_.end(), std::back_inserter(calls),
                 [](const CallPointer& call) { return call->stage == Call::Stage::queued; });
    calls.insert(calls.end(), queued.begin(), queued.end());
    turns_.clear();
    active_.clear();
    unsent_.clear();
    in_flight_.clear();
    for (const auto& call : calls) end(*call, nullptr, failure_of(*call, code, call->fate() + message));
}

Seconds Dispatcher::wake_at() const {
    if (active_.empty()) return never;
    if (state_ == State::closed) return std::min(check_calls_at_, open_at_);
    return std::min(check_calls_at_, check_silence_at());
}

void Dispatcher::advance(Seconds now) {
    if (now >= check_calls_at_) check_calls(now);
    if (now >= check_silence_at()) {
        if (state_ == State::connected && !pinged_at_) {
            ping(now);
        } else {
            lose(kind_of_silence(), now);
        }
    }
    for (; !turns_.empty(); turns_.pop_front()) activate(turns_.front(), now);
    if (!active_.empty() && state_ == State::closed && now >= open_at_) {
        state_ = State::connecting;
        quiet_since_ = now;
        transport_->open(failover_.endpoint());
    }
    // Requests wait here for the handshake. From ZeroMQ's queue they could go out after their time-out.
    if (state_ == State::connected) send_all(now);
}

// The connection

void Dispatcher::handle(const Event& event, Seconds now) {
    if (const auto* message = std::get_if<Received>(&event)) {
        take_message(*message, now);
    } else if (const auto* failure = std::get_if<Failure>(&event)) {
        lose(*failure, now);
    } else {
        state_ = State::greeting;
        ping(now);
    }
}

void Dispatcher::take_message(const Received& message, Seconds now) {
    quiet_since_ = now;
    pinged_at_.reset();
    if (state_ == State::connected) heard_at_ = now;
    if (message.token == ping_token) {
        auto reply = parse_reply(message.body);
        take_pong(take(reply, "result"), now);
    } else if (const auto found = in_flight_.extract(message.token)) {
        const auto& call = found.mapped();
        call->token = 0;
        if (call->stage == Call::Stage::queued) return take_early_reply(*call, parse_reply(message.body));
        take_reply(call, parse_reply(message.body, call->request.undecoded), now);
    }
}

void Dispatcher::take_pong(const Json& result, Seconds now) {
    if (const auto conflict = failover_.note_name(text_in(result, "bus"))) {
        lose(Failure::other_bus, now);
        fail_all("other_bus", *conflict);
    } else if (state_ == State::greeting) {
        // A standby is asked all the same. It answers some requests, and names the leader in reply to the others.
        state_ = State::connected;
        is_ordered_ = flag_in(result, "ordered");
    } else if (text_in(result, "role") == "standby" && failover_.has_alternative()) {
        lose(Failure::standby, now);
    }
}

/// Gives the connection up. The calls that were in flight are sent again on the next, under the same ids.
void Dispatcher::lose(Failure failure, Seconds now, const std::string& leader) {
    disconnect();
    open_at_ = now + failover_.move_on(failure, leader);
    for (const auto& [token, call] : in_flight_) {
        call->token = 0;
        queues_.go_back(*call);
        if (call->stage == Call::Stage::active) unsent_.push_back(call);
    }
    in_flight_.clear();
    // A call that was past its time-out, and only waiting for the daemon's last word, ends now.
    check_calls_at_ = now;
    if (!failover_.is_refused()) return;
    for (const auto& call : active_calls()) {
        if (!call->request.ends_if_refused) continue;
        finish(*call, nullptr, failure_of(*call, "forbidden", failover_.diagnosis()));
    }
}

void Dispatcher::disconnect() {
    transport_->close();
    state_ = State::closed;
    heard_at_.reset();
    pinged_at_.reset();
}

void Dispatcher::ping(Seconds now) {
    if (pinged_at_) return;
    pinged_at_ = now;
    transport_->send(ping_token, R"({"command":"bus.ping"})");
}

Seconds Dispatcher::check_silence_at() const {
    const Seconds timeout = failover_.has_alternative() ? ping_timeout : ping_timeout_without_alternative;
    if (state_ == State::connecting || state_ == State::greeting) return quiet_since_ + ping_after + timeout;
    if (in_flight_.empty()) return never;
    return pinged_at_ ? *pinged_at_ + timeout : quiet_since_ + ping_after;
}

Failure Dispatcher::kind_of_silence() const {
    return transport_->is_looking_up() ? Failure::slow_lookup : Failure::silent;
}

// A call's steps

/// Counts in what the caller or this client knows of an attempt under the same id by another call.
void Dispatcher::recall_earlier_sending(Call& call) const {
    if (!call.request.has_own_id) return;
    const Seconds sent_at = std::min(call.request.sent_before_at.value_or(never),
                                     doubtful_ids_.first_sent_at(call.request.id).value_or(never));
    if (sent_at >= call.first_sent_at.value_or(never)) return;
    call.first_sent_at = sent_at;
    ++call.unanswered;
}

void Dispatcher::activate(const CallPointer& call, Seconds now) {
    if (call->stage == Call::Stage::over) return;
    call->stage = Call::Stage::active;
    if (!call->is_cut_off()) call->deadline = now + call->request.timeout;
    recall_earlier_sending(*call);
    if (!call->early_reply.is_null()) return take_reply(call, std::exchange(call->early_reply, nullptr), now);
    if (call->is_cut_off() && !call->is_out()) return time_out(*call, now);
    check_calls_at_ = std::min(check_calls_at_, call->deadline);
    active_.emplace(call->serial, call);
    if (!call->is_out()) unsent_.push_back(call);
}

void Dispatcher::send_all(Seconds now) {
    for (const auto& call : unsent_) {
        if (call->stage != Call::Stage::over) send(call, nullptr, now);
    }
    unsent_.clear();
    if (is_ordered_) queues_.send_ahead([&](const CallPointer& call, const Call& before) { send(call, &before, now); });
}

void Dispatcher::send(const CallPointer& call, const Call* before, Seconds now) {
    if (in_flight_.empty() && !pinged_at_) quiet_since_ = now;
    const Token token = ++attempt_count_;
    in_flight_.emplace(token, call);
    transport_->send(token, call->begin_attempt(token, before, now));
}

/// Ends the calls whose time is up, and queues those whose retry is due.
void Dispatcher::check_calls(Seconds now) {
    check_calls_at_ = never;
    for (const auto& call : active_calls()) {
        const bool awaits_last_word = call->sends_time_left() && call->is_out();
        const Seconds ends_at = call->deadline + (awaits_last_word ? grace : 0);
        if (now >= ends_at) {
            time_out(*call, now);
            continue;
        }
        if (now >= call->retry_at) {
            call->retry_at = never;
            unsent_.push_back(call);
        }
        // A call that is about to be sent gets its grace at the next check.
        check_calls_at_ = std::min({check_calls_at_, ends_at, call->retry_at});
    }
    const auto is_over = [](const CallPointer& call) { return call->stage == Call::Stage::over; };
    unsent_.erase(std::remove_if(unsent_.begin(), unsent_.end(), is_over), unsent_.end());
}

/// Keeps an outcome until the call's turn, so that an entity's calls end in order. Any other reply leaves it unsent.
void Dispatcher::take_early_reply(Call& call, Json reply) {
    const auto error = reply.is_null() ? Json() : reply.value("error", Json());
    const auto code = text_in(error, "code");
    if (!reply.is_null() && !flag_in(error, "retry") && !call.was_premature(code)) {
        call.early_reply = std::move(reply);
        return;
    }
    if (!code.empty()) call.end_attempt(code);
    queues_.go_back(call);
}

void Dispatcher::take_reply(const CallPointer& call, Json reply, Seconds now) {
    if (reply.is_null()) {
        const auto message = failover_.endpoint() + " does not answer like Busbar.";
        return finish(*call, nullptr, failure_of(*call, "bad_reply", message));
    }
    auto error = take(reply, "error");
    const auto code = text_in(error, "code");
    call->end_attempt(code);
    if (call->was_premature(code)) {
        if (now >= call->deadline) return time_out(*call, now);
        queues_.go_back(*call);
        return unsent_.push_back(call);
    }
    if (flag_in(error, "retry")) return retry(call, error, now);
    failover_.note_success();
    if (code.empty()) return finish(*call, std::move(reply), nullptr);
    if (code == "expired" && call->has_run_out_of_time(now)) return time_out(*call, now);

    // The daemon's message is true only of the last attempt. It gives the last three errors before it looks the id up.
    if (code == "expired" && (call->may_have_begun || call->unanswered > 0)) {
        error["message"] = call->fate() + "It has expired, but an earlier attempt may have begun.";
    }
    const bool ignores_id = code == "forbidden" || code == "too_large" || code == "unknown_command";
    if (ignores_id && call->request.has_effect && call->unanswered > 0) {
        error["message"] = text_in(error, "message") + " An earlier attempt may have been applied.";
    }
    finish(*call, nullptr, exception_of(fault_of(std::move(error), call->request.id)));
}

void Dispatcher::retry(const CallPointer& call, const Json& error, Seconds now) {
    const auto code = text_in(error, "code");
    queues_.go_back(*call);
    if (code == "not_leader") {
        unsent_.push_back(call);
        return lose(Failure::standby, now, text_in(error, "leader"));
    }
    if (code == "internal" && ++call->internal_errors == internal_error_limit) {
        return finish(*call, nullptr, exception_of(fault_of(error, call->request.id)));
    }
    call->last_error = code + ": " + text_in(error, "message");
    call->retry_at = now + backoff(call->retries++);
    check_calls_at_ = std::min({check_calls_at_, call->deadline, call->retry_at});
    // A daemon that has lost its database says only `unavailable`. Its role tells whether to try another.
    if (code == "unavailable" && failover_.has_alternative()) ping(now);
}

std::string Dispatcher::likely_cause(const Call& call, Seconds now) const {
    const auto& endpoint = failover_.endpoint();
    if (auto diagnosis = failover_.diagnosis(); !heard_at_ && !diagnosis.empty()) return diagnosis;
    const Seconds unanswered_since = state_ == State::connecting ? quiet_since_ : pinged_at_.value_or(never);
    if (now - unanswered_since > ping_after / 2) return failover_.explain(endpoint, kind_of_silence());
    if (!call.last_error.empty()) return endpoint + " last said " + call.last_error;
    if (heard_at_ && *heard_at_ > call.deadline - call.request.timeout) {
        return endpoint + " is up, but has not finished the request. If workers serve the plugin, is one running?";
    }
    return endpoint + " has not answered yet. Is the time-out too short?";
}

void Dispatcher::time_out(Call& call, Seconds now) {
    if (call.is_cut_off()) return finish(call, nullptr, failure_by_cut(call));
    const auto cause = likely_cause(call, now);
    // The caller may send this command again, and those that were to follow it must not get ahead of it.
    const auto behind = queues_.cut_behind(call);
    const auto limit = std::to_string(std::llround(call.request.timeout * 1000));
    finish(call, nullptr, failure_of(call, "timeout", "No outcome within " + limit + " ms. " + call.fate() + cause));
    for (const auto& other : behind) {
        other->cut_off_by = cause;
        // One that is out has the grace in which to hear what became of it.
        other->deadline = now;
        if (!other->is_out()) end(*other, nullptr, failure_by_cut(*other));
    }
}

/// Ends a call that has its turn. The caller holds a pointer to it.
void Dispatcher::finish(Call& call, Json reply, const std::exception_ptr& error) {
    active_.erase(call.serial);
    in_flight_.erase(call.token);
    for (const auto& next : queues_.remove(call)) turns_.push_back(next);
    end(call, std::move(reply), error);
}

void Dispatcher::end(Call& call, Json reply, const std::exception_ptr& error) {
    call.stage = Call::Stage::over;
    if (error && call.request.has_effect && call.unanswered > 0) {
        doubtful_ids_.remember(call.request.id, *call.first_sent_at);
    }
    call.when_over(std::move(reply), error);
}

std::vector<CallPointer> Dispatcher::active_calls() const {
    std::vector<CallPointer> calls;
    calls.reserve(active_.size());
    for (const auto& [serial, call] : active_) calls.push_back(call);
    return calls;
}

}  // namespace busbar::detail
