// Serving a plugin.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "busbar/arguments.hpp"
#include "busbar/client.hpp"
#include "busbar/task.hpp"

namespace busbar {

struct WorkerOptions {
    /// Functions that each take a stored state one version further, oldest first. Only ever append to it.
    std::vector<std::function<Json(Json)>> upgrades{};
    /// Only the workers of the highest release that is present get tasks. Default: the number of `upgrades`.
    std::optional<int> release{};
    /// How `bus.stats` lists this worker. Default: `HOST/PID`.
    std::string name{};
    /// How many entities' tasks may run side by side. With 1 they all run on the thread that calls `run`.
    int threads = 1;
    /// The most tasks that a thread takes at once. Slow use cases get fewer.
    int limit = 1000;
};

struct CommandOptions {
    /// Only follow-ups and timers may send it.
    bool is_private = false;
    /// What `bus.describe` shows: a sentence, and the JSON Schema of `data`.
    std::string summary{};
    Json schema{};
};

namespace detail {

struct UseCase {
    CommandOptions options;
    /// Adds the outcome of the task `given` to `report`. Its state is in the present format, or null.
    std::function<void(const Given& given, Json& report)> run;
};

/// The part of a worker that does not depend on its types.
class Plugin {
public:
    Plugin(std::string name, WorkerOptions options);
    void add(const std::string& command, UseCase use_case);
    void serve(const Client& client, const std::atomic<bool>& is_stopping) const;

private:
    class Tasks;
    std::string name_;
    WorkerOptions options_;
    std::map<std::string, UseCase> use_cases_;
};

}  // namespace detail

/// Serves a plugin that the daemon's configuration declares as `[workers.PLUGIN]`.
///
/// `State` is any type that converts to and from `Json`. A task fails if its stored state has something that `State`
/// would lose, such as an unknown member, until an upgrade takes that out. Define commands and the view before `run`.
template <class State = Json>
class Worker {
public:
    /// Throws `std::invalid_argument` for a name or an option that cannot be right, as `command` does.
    explicit Worker(std::string plugin, WorkerOptions options = {}) : plugin_(std::move(plugin), std::move(options)) {}

    /// Makes a function the use case of the command `PLUGIN.NAME`.
    ///
    /// It takes a `Task<State>&`, and then the `Arguments` if that type is given: one that `data` converts to, or
    /// `Outcome` for a command that `then` names. It may return a result for the sender, or throw `Refused` or
    /// `BadData`. Any other exception fails the task, which changes nothing and is tried again.
    template <class Arguments = detail::NoArguments, class Function>
    Worker& command(const std::string& name, Function function, CommandOptions options = {}) {
        // A client could make an outcome up, so only the daemon may send such a command.
        options.is_private = options.is_private || std::is_same_v<Arguments, Outcome>;
        auto run = [this, function = std::move(function)](const detail::Given& given, Json& report) mutable {
            this->template decide<Arguments>(function, given, report);
        };
        plugin_.add(name, {std::move(options), std::move(run)});
        return *this;
    }

    /// Gives the part of a state that clients see. Default: all of it.
    Worker& view(std::function<Json(const State&)> view) {
        view_ = std::move(view);
        return *this;
    }

    /// Serves until `stop`, and waits out any outage of the daemon. Leases are extended while use cases run.
    /// Throws `NotFound` if the plugin is not declared, and `Forbidden` if the client may not work on it.
    void run(const Client& client) { plugin_.serve(client, is_stopping_); }
    /// Has `run` finish the tasks that have begun, pass the rest and return, for good.
    /// Any thread or signal handler may call it.
    void stop() noexcept { is_stopping_ = true; }

private:
    template <class Arguments, class Function>
    void decide(Function& function, const detail::Given& given, Json& report) const {
        [[maybe_unused]] auto arguments = detail::read_arguments<Arguments>(given.data);
        Task<State> task(given, report);
        if (!given.state.is_null()) {
            task.state.emplace(given.state.template get<State>());
            if constexpr (!std::is_same_v<State, Json>) detail::check_state_kept(given.state, Json(*task.state));
        }
        const auto call = [&] {
            if constexpr (std::is_same_v<Arguments, detail::NoArguments>) {
                static_assert(std::is_invocable_v<Function&, Task<State>&>,
                              "A use case takes a Task<State>&. Name its argument's type, as in command<Heat>(...).");
                return function(task);
            } else {
                return function(task, std::move(arguments));
            }
        };
        if constexpr (std::is_void_v<decltype(call())>) {
            call();
        } else {
            Json result = call();
            if (!result.is_null()) report["result"] = std::move(result);
        }
        if (!task.state) return;
        report["state"] = *task.state;
        if (view_) report["view"] = view_(*task.state);
    }

    detail::Plugin plugin_;
    std::function<Json(const State&)> view_;
    std::atomic<bool> is_stopping_{false};
};

}  // namespace busbar
