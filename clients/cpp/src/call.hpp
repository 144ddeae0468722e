// A request on its way to an outcome.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "busbar/client.hpp"
#include "dealer.hpp"

namespace busbar::detail {

/// What is asked. It does not change once it has been submitted.
struct Request {
    std::string id;
    std::string body;
    Seconds timeout = 0;
    /// The entities, each once, among whose commands it must keep its place.
    std::vector<std::string> entities;
    /// Whether it must be applied at most once, and not after its time-out.
    bool has_effect = false;
    bool has_own_id = false;
    bool has_own_expiry = false;
    /// Whether it may be in flight together with other commands to its entity.
    bool may_overlap = false;
    /// Whether to give up with `Forbidden` when the daemon no longer lets this client connect.
    bool ends_if_refused = false;
    /// The array in its result whose elements are to be left as text, if there is one.
    const char* undecoded = nullptr;
    /// When an earlier client first sent the id.
    std::optional<Seconds> sent_before_at;
};

/// These throw `BadRequest` for what cannot be sent.
Request command_request(const std::string& command, const std::string& key, Json data, const SendOptions& options,
                        Seconds timeout);
Request batch_request(const std::vector<Step>& steps, const SendOptions& options, Seconds timeout);
Request bus_request(const std::string& verb, Json arguments, Seconds timeout);

/// One request through all its attempts. Once it is submitted, only the connection's thread may touch it.
struct Call {
    enum class Stage {
        /// It is behind an earlier command to one of its entities. It may have been sent ahead.
        queued,
        /// Its time-out is running. It is unsent, in flight, or pausing before a retry.
        active,
        over
    };

    Request request;
    /// Is called once, with a reply that is ok or else with an error.
    std::function<void(Json reply, const std::exception_ptr& error)> when_over;

    Stage stage = Stage::queued;
    /// Calls are numbered in the order of their submission.
    std::uint64_t serial = 0;
    /// The attempt that is in flight, or 0.
    Token token = 0;
    /// Whether the latest attempt was sent before the call's turn.
    bool was_sent_ahead = false;
    /// The outcome, if it has come before the call's turn.
    Json early_reply;
    /// Why an earlier command timed out, if one did. There is then no further attempt.
    std::string cut_off_by;
    Seconds deadline = never;
    Seconds retry_at = never;
    std::optional<Seconds> first_sent_at;
    /// How many attempts may have taken effect without a reply to say so.
    int unanswered = 0;
    /// Whether an attempt ended with an error that can come after its use case has begun.
    bool may_have_begun = false;
    std::size_t retries = 0;
    int internal_errors = 0;
    /// The latest error that was worth a retry.
    std::string last_error;

    /// Whether an attempt has been sent whose reply has yet to be dealt with.
    [[nodiscard]] bool is_out() const { return token != 0 || !early_reply.is_null(); }
    [[nodiscard]] bool is_cut_off() const { return !cut_off_by.empty(); }
    [[nodiscard]] bool sends_time_left() const;
    /// Returns the body to send now. `before` is the call that must have its outcome first, if there is one.
    std::string begin_attempt(Token new_token, const Call* before, Seconds now);
    /// Notes what the latest attempt's error code, or "" for a success, tells of the command's effect.
    void end_attempt(const std::string& code);
    /// Whether that error code may mean only that the latest attempt was sent too early.
    [[nodiscard]] bool was_premature(const std::string& code) const;
    /// Whether an `expired` comes from the call's time-out, rather than from the caller's own `expires`.
    [[nodiscard]] bool has_run_out_of_time(Seconds now) const;
    /// What is known of a command that ends with no outcome, as a sentence and a space.
    [[nodiscard]] std::string fate() const;
};

using CallPointer = std::shared_ptr<Call>;

}  // namespace busbar::detail
