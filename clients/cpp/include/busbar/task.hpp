// What a use case is given.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>

#include "busbar/error.hpp"
#include "busbar/values.hpp"

namespace busbar {

/// A use case throws it for arguments that cannot be right. The sender gets `bad_data`, with this message.
struct BadData : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct FollowUpOptions {
    /// Above 0, it makes the follow-up a timer.
    Duration after{};
    /// Names the timer. It replaces this entity's timer of that name, and can be cancelled.
    std::string name{};
    /// A command of this plugin, which this entity receives with the follow-up's `Outcome`.
    std::string then{};
    /// Any JSON, which `then` gets back.
    Json context{};
    /// How many attempts may fail. With this or `expires` the follow-up is never parked, and gives up instead.
    std::optional<int> attempts{};
    /// For how long after it is due it may still begin.
    std::optional<Duration> expires{};
    /// Members to add to the `meta` that it inherits, or to replace there.
    Meta meta{};
};

/// How a follow-up ended. It is the argument of the command that `then` named.
struct Outcome {
    /// What it did, unless there is an error.
    Reply reply;
    /// Its code is `refused` or `gave_up`, and its `reason()` says why.
    std::optional<Error> error;
    Json context;
};

namespace detail {

/// A task as the daemon has handed it out.
struct Given {
    std::string command;
    std::string key;
    std::string id;
    std::string time;
    std::string client;
    Seq version = 0;
    Seq attempt = 0;
    Seq state_version = 1;
    bool has_view = false;
    bool is_follow_up = false;
    Json data;
    Json state;
    Json meta;
    /// A number of the stored state that `state` has only rounded, or nothing.
    std::string rounded_number;
};

}  // namespace detail

/// All of a task but its state.
class TaskBase {
public:
    TaskBase(const detail::Given& given, Json& report) : given_(&given), report_(&report) {}

    [[nodiscard]] const std::string& key() const;
    /// The command's id. A use case can run more than once, so give the outside world this as an idempotency key.
    [[nodiscard]] const std::string& id() const;
    /// The entity's version before this command; 0 if it does not exist.
    [[nodiscard]] Seq version() const;
    /// The daemon's time when it handed the command out.
    [[nodiscard]] Time time() const;
    /// 1 at first, and more when the daemon hands the command out again.
    [[nodiscard]] int attempt() const;
    /// The listed client that sent the command. Otherwise it is empty.
    [[nodiscard]] std::string client() const;
    [[nodiscard]] Meta meta() const;

    /// Adds a notice to the reply and the change.
    void announce(const std::string& name, Json data = {});
    /// Sends a follow-up, which takes effect exactly once. `command` is `PLUGIN.NAME`, or a `NAME` of this plugin.
    void send(const std::string& command, const std::string& key, Json data = {}, const FollowUpOptions& options = {});
    /// Has this entity receive a command after a delay, in place of its earlier timer of that name.
    void set_timer(const std::string& name, Duration delay, const std::string& command, Json data = {});
    /// Cancels this entity's timer of that name, if there is one.
    void cancel_timer(const std::string& name);

private:
    [[nodiscard]] std::string qualified(const std::string& command) const;

    const detail::Given* given_;
    Json* report_;
};

/// One command on one entity. All that the use case does with it commits together, or not at all.
/// It is valid until the use case returns.
template <class State>
struct Task : TaskBase {  // NOLINT(cppcoreguidelines-pro-type-member-init): it has no default constructor.
    using TaskBase::TaskBase;

    /// Empty if the entity does not exist. Change it in place or assign to it. Resetting it deletes the entity.
    std::optional<State> state;

    /// The state, which is first made as `State()` if the entity does not exist.
    State& state_or_new() { return state ? *state : state.emplace(); }
};

}  // namespace busbar
