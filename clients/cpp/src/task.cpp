#include "busbar/task.hpp"

#include "encoding.hpp"

namespace busbar {

const std::string& TaskBase::key() const { return given_->key; }
const std::string& TaskBase::id() const { return given_->id; }
Seq TaskBase::version() const { return given_->version; }
Time TaskBase::time() const { return detail::parse_time(given_->time); }
int TaskBase::attempt() const { return static_cast<int>(given_->attempt); }
std::string TaskBase::client() const { return given_->client; }
Meta TaskBase::meta() const { return given_->meta.is_null() ? Meta() : given_->meta.get<Meta>(); }

void TaskBase::announce(const std::string& name, Json data) {
    Json notice;
    notice["name"] = name;
    if (!data.is_null()) notice["data"] = std::move(data);
    (*report_)["notices"].push_back(std::move(notice));
}

void TaskBase::send(const std::string& command, const std::string& key, Json data, const FollowUpOptions& options) {
    Json entry;
    entry["command"] = qualified(command);
    entry["key"] = key;
    if (!data.is_null()) entry["data"] = std::move(data);
    if (options.after.count() != 0) entry["after_ms"] = options.after.count();
    if (!options.name.empty()) entry["name"] = options.name;
    if (!options.then.empty()) entry["then"] = qualified(options.then);
    if (!options.context.is_null()) entry["context"] = options.context;
    if (options.attempts) entry["attempts"] = *options.attempts;
    if (options.expires) entry["expires_ms"] = options.expires->count();
    if (!options.meta.empty()) entry["meta"] = options.meta;
    (*report_)["send"].push_back(std::move(entry));
}

void TaskBase::set_timer(const std::string& name, Duration delay, const std::string& command, Json data) {
    if (name.empty()) throw std::invalid_argument("A timer's name cannot be empty.");
    send(command, key(), std::move(data), {delay, name});
}

void TaskBase::cancel_timer(const std::string& name) {
    // The daemon cancels before it sends, so a timer that this task has set must be taken out here.
    for (auto& entry : detail::take(*report_, "send")) {
        if (name.empty() || detail::text_in(entry, "name") != name) (*report_)["send"].push_back(std::move(entry));
    }
    (*report_)["cancel"].push_back(name);
}

std::string TaskBase::qualified(const std::string& command) const {
    if (command.find('.') != std::string::npos) return command;
    return given_->command.substr(0, given_->command.find('.') + 1) + command;
}

}  // namespace busbar
