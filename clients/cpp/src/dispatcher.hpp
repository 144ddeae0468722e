// Retries, time-outs and failover, as a state machine with no clock of its own.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "call.hpp"
#include "doubtful_ids.hpp"
#include "entity_queues.hpp"
#include "transport.hpp"

namespace busbar::detail {

/// Takes calls to their end. Its owner reports what happens, and calls `advance` after that and at `wake_at`.
class Dispatcher {
public:
    Dispatcher(const Target& target, Transport& transport) : failover_(target), transport_(&transport) {}

    void submit(const CallPointer& call);
    /// Stops trying a call that names no entity. What has been sent may still be applied.
    void abandon(const CallPointer& call);
    /// Gives the connection up, and ends every call with that error.
    void fail_all(const std::string& code, const std::string& message);
    void handle(const Event& event, Seconds now);
    void advance(Seconds now);
    [[nodiscard]] Seconds wake_at() const;

private:
    /// While `greeting`, a ping asks which bus this is. No request goes to a daemon before it has answered.
    enum class State { closed, connecting, greeting, connected };

    void take_message(const Received& message, Seconds now);
    void take_pong(const Json& result, Seconds now);
    void lose(Failure failure, Seconds now, const std::string& leader = {});
    void disconnect();
    void ping(Seconds now);
    [[nodiscard]] Seconds check_silence_at() const;
    [[nodiscard]] Failure kind_of_silence() const;

    void recall_earlier_sending(Call& call) const;
    void activate(const CallPointer& call, Seconds now);
    void send_all(Seconds now);
    void send(const CallPointer& call, const Call* before, Seconds now);
    void check_calls(Seconds now);
    void take_early_reply(Call& call, Json reply);
    void take_reply(const CallPointer& call, Json reply, Seconds now);
    void retry(const CallPointer& call, const Json& error, Seconds now);
    [[nodiscard]] std::string likely_cause(const Call& call, Seconds now) const;
    void time_out(Call& call, Seconds now);
    void finish(Call& call, Json reply, const std::exception_ptr& error);
    void end(Call& call, Json reply, const std::exception_ptr& error);
    [[nodiscard]] std::vector<CallPointer> active_calls() const;

    Failover failover_;
    Transport* transport_;
    EntityQueues queues_;
    DoubtfulIds doubtful_ids_;
    /// The calls whose turn has come, and that `advance` has yet to make active.
    std::deque<CallPointer> turns_;
    std::map<std::uint64_t, CallPointer> active_;
    std::vector<CallPointer> unsent_;
    std::map<Token, CallPointer> in_flight_;
    std::uint64_t call_count_ = 0;
    Token attempt_count_ = 0;
    Seconds check_calls_at_ = never;

    State state_ = State::closed;
    /// Whether the daemon takes `after`.
    bool is_ordered_ = false;
    Seconds open_at_ = 0;
    Seconds quiet_since_ = 0;
    std::optional<Seconds> heard_at_;
    std::optional<Seconds> pinged_at_;
};

}  // namespace busbar::detail
