#include "busbar/worker.hpp"

#include <unistd.h>

#include <array>
#include <string_view>

#include "encoding.hpp"
#include "fault.hpp"
#include "json_text.hpp"
#include "lease_loop.hpp"

namespace busbar::detail {
namespace {

constexpr std::string_view lowercase = "abcdefghijklmnopqrstuvwxyz";
constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

bool is_name(const std::string& name, std::string_view first, std::string_view later, std::size_t longest) {
    return name.find_first_of(first) == 0 && name.size() <= longest &&
           name.find_first_not_of(std::string(first).append(later)) == std::string::npos;
}

std::string host_and_process() {
    std::array<char, 101> host{};
    gethostname(host.data(), host.size() - 1);
    return host.data() + ("/" + std::to_string(getpid()));
}

std::string rejection(const std::string& code, const std::string& message) {
    return R"("reject":{"code":")" + code + R"(","message":)" + quoted_text(message) + "}";
}

void read_member(std::string_view name, std::string_view value, Given& given) {
    if (name == "command") given.command = leading_string(value);
    if (name == "key") given.key = leading_string(value);
    if (name == "id") given.id = leading_string(value);
    if (name == "time") given.time = leading_string(value);
    if (name == "client") given.client = leading_string(value);
    if (name == "version") given.version = leading_integer(value);
    if (name == "attempt") given.attempt = leading_integer(value);
    if (name == "state_version") given.state_version = leading_integer(value);
    if (name == "has_view") given.has_view = value == "true";
    if (name == "follow_up") given.is_follow_up = value == "true";
    if (name == "data") given.data = decode_item(value);
    if (name == "state") given.state = decode_item(value);
    if (name == "state") given.rounded_number = first_rounded_number(value);
    if (name == "meta") given.meta = decode_item(value);
}

Given given_of(std::string_view task) {
    Given given;
    for (Children members(task); members.next();) read_member(members.name(), members.value(), given);
    return given;
}

}  // namespace

/// Turns a plugin's tasks into calls of its use cases, and those into reports.
class Plugin::Tasks final : public Job {
public:
    Tasks(const Plugin& plugin, Connection& connection) : plugin_(&plugin), connection_(&connection) {}

    [[nodiscard]] Settings settings() const override {
        const auto& options = plugin_->options_;
        Json commands = Json::array();
        for (const auto& [name, use_case] : plugin_->use_cases_) {
            if (use_case.options.is_private) continue;
            commands.push_back(
                {{"name", name}, {"summary", use_case.options.summary}, {"schema", use_case.options.schema}});
        }
        return {{"bus.work", "tasks", "task", R"("pass":true)"},
                "serve " + plugin_->name_,
                {{"plugin", plugin_->name_},
                 {"worker", options.name.empty() ? host_and_process() : options.name},
                 {"release", options.release.value_or(static_cast<int>(options.upgrades.size()))}},
                Json::object({{"commands", commands}}),
                1,
                options.limit};
    }

    Seconds accept(const Json& result) override {
        const auto standing = flag_in(result, "superseded") ? Standing::superseded : Standing::serving;
        if (standing_.exchange(standing) != standing) {
            connection_->log(LogLevel::info,
                             standing == Standing::serving
                                 ? "Serving " + plugin_->name_ + "."
                                 : "Standing by, since a worker with a higher release serves " + plugin_->name_ + ".");
        }
        return seconds_of(Duration(number_in(result, "lease_ms")));
    }

    Done run(const std::string& task, const std::function<bool()>& /*may_go_on*/) override {
        auto given = given_of(task);
        return {report_on(given), 1};
    }

private:
    enum class Standing { unknown, serving, superseded };

    std::string report_on(Given& task) const {
        const auto& command = task.command;
        const auto found = plugin_->use_cases_.find(command.substr(command.find('.') + 1));
        if (found == plugin_->use_cases_.end() || (found->second.options.is_private && !task.is_follow_up)) {
            return rejection("unknown_command", "There is no command " + command + ".");
        }
        try {
            const auto text = encode(success(found->second, task));
            if (text.size() > report_limit) {
                throw std::length_error("The outcome has " + std::to_string(text.size()) + " bytes, and the limit is " +
                                        std::to_string(report_limit) + ".");
            }
            return text.substr(1, text.size() - 2);
        } catch (const Refused& refusal) {
            return R"("refuse":{"reason":)" + quoted_text(refusal.reason()) + R"(,"message":)" +
                   quoted_text(refusal.message()) + "}";
        } catch (const BadData& error) {
            return rejection("bad_data", error.what());
        } catch (...) {
            const auto cause = current_exception_text();
            connection_->log(LogLevel::error, command + " on " + task.key + " failed: " + cause);
            return R"("fail":)" + quoted_text(cause);
        }
    }

    Json success(const UseCase& use_case, Given& task) const {
        const auto& upgrades = plugin_->options_.upgrades;
        const auto present_version = upgrades.size() + 1;
        const auto stored_version = static_cast<std::size_t>(std::max<Seq>(task.state_version, 1));
        auto& stored = task.state;
        const bool exists = !stored.is_null();
        if (exists && stored_version > present_version) {
            throw std::runtime_error("The state has version " + std::to_string(stored_version) +
                                     ", which a newer worker than this one wrote.");
        }
        if (!task.rounded_number.empty()) {
            throw std::runtime_error("The stored state has the number " + task.rounded_number.substr(0, 60) +
                                     ", which this worker would round. Mend it.");
        }
        for (auto version = stored_version; exists && version < present_version; ++version) {
            stored = upgrades[version - 1](std::move(stored));
            if (stored.is_null()) throw std::runtime_error("An upgrade must return the new state.");
        }

        auto report = Json::object();
        use_case.run(task, report);
        // The state is always reported. The daemon compares it with the old one to see whether it has changed.
        const auto state = report.find("state");
        const auto view = report.find("view");
        if (state == report.end() || state->is_null()) {
            take(report, "state");
            take(report, "view");
            if (exists) report["delete"] = true;
            return report;
        }
        if (view == report.end() && task.has_view) {
            throw std::runtime_error(
                "The entity has a view, but this worker has none and would publish what that hides. Give it a view.");
        }
        if (view != report.end() && view->is_null()) {
            throw std::runtime_error("A view must not be null, which would show the whole state.");
        }
        if (present_version > 1) report["state_version"] = present_version;
        return report;
    }

    const Plugin* plugin_;
    Connection* connection_;
    std::atomic<Standing> standing_{Standing::unknown};
};

Plugin::Plugin(std::string name, WorkerOptions options) : name_(std::move(name)), options_(std::move(options)) {
    if (!is_name(name_, lowercase, "0123456789_-", 32) || name_ == "bus") {
        throw std::invalid_argument(quoted_text(name_) +
                                    " cannot name a plugin. Use a lowercase letter and then up to 31 lowercase "
                                    "letters, digits, _ or -, other than bus.");
    }
    if (options_.release.value_or(0) < 0) throw std::invalid_argument("release cannot be negative.");
    if (options_.threads < 1 || options_.threads > 256) throw std::invalid_argument("threads must be from 1 to 256.");
    if (options_.limit < 1 || options_.limit > 10'000) throw std::invalid_argument("limit must be from 1 to 10000.");
}

void Plugin::add(const std::string& command, UseCase use_case) {
    if (!is_name(command, letters, "0123456789_", 64)) {
        throw std::invalid_argument(quoted_text(command) +
                                    " cannot name a command. Use a letter and then up to 63 letters, digits or _.");
    }
    if (!use_cases_.emplace(command, std::move(use_case)).second) {
        throw std::invalid_argument(name_ + "." + command + " is defined twice.");
    }
}

void Plugin::serve(const Client& client, const std::atomic<bool>& is_stopping) const {
    const auto connection = connection_of(client);
    Tasks tasks(*this, *connection);
    // The first error stops the other threads, and is thrown once they have ended.
    std::atomic<bool> has_failed{false};
    std::exception_ptr error;
    const auto note_error = [&] {
        if (!has_failed.exchange(true)) error = std::current_exception();
    };
    const auto loop = [&] {
        try {
            LeaseLoop(*connection, tasks, [&] { return is_stopping || has_failed; }).run();
        } catch (...) {
            note_error();
        }
    };
    std::vector<std::thread> others;
    try {
        // These run the program's code, so they keep its signal mask.
        for (int count = 1; count < options_.threads; ++count) others.emplace_back(loop);
    } catch (...) {
        note_error();
    }
    loop();
    for (auto& other : others) other.join();
    if (error) std::rethrow_exception(error);
}

}  // namespace busbar::detail
