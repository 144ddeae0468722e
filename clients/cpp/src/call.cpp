#include "call.hpp"

#include <sys/random.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <string_view>
#include <system_error>

#include "encoding.hpp"
#include "fault.hpp"

namespace busbar::detail {
namespace {

// At a larger frame the daemon's libzmq drops the connection with no reply, and every request in flight on it.
// The margin is for CURVE, and for the fields that each attempt adds.
constexpr std::size_t frame_limit = (8U << 20U) - 128;
// A larger command is costly to send in vain, and `after` might take it past a limit.
constexpr std::size_t overlap_limit = 64U << 10U;
constexpr Seconds flow_wait = 30;
// The daemon searches for this long before it gives up, and its error then names the index that would help.
constexpr Seconds search_time = 30;
// A longer time-out is as good as none, and might be more than the daemon takes for `expires_ms`.
constexpr Seconds longest_expiry = 10.0 * 365 * 86'400;

std::string new_id() {
    std::array<unsigned char, 16> bytes{};
    while (getrandom(bytes.data(), bytes.size(), 0) < 0) {
        if (errno != EINTR) throw std::system_error(errno, std::generic_category(), "getrandom");
    }
    constexpr std::string_view digits = "0123456789abcdef";
    std::string id;
    for (const unsigned byte : bytes) id.append({digits[byte >> 4U], digits[byte & 15U]});
    return id;
}

std::string entity_name(const std::string& command, const std::string& key) {
    return command.substr(0, command.find('.')) + "/" + key;
}

std::string whole_milliseconds(Seconds duration, Seconds least) {
    return std::to_string(std::llround(std::ceil(std::clamp(duration, least, longest_expiry) * 1000)));
}

void set_body(Request& request, Json& body) {
    body["id"] = request.id;
    request.body = encode(body);
    if (request.body.size() <= frame_limit) return;
    const auto message = "The request has " + std::to_string(request.body.size()) +
                         " bytes, and a connection carries at most " + std::to_string(frame_limit) + ".";
    throw BadRequest(fault("too_large", message, request.id));
}

Request request_with_effect(Json body, const SendOptions& options, Seconds timeout) {
    if (options.timeout && options.timeout->count() <= 0) throw std::invalid_argument("timeout must be above 0.");
    if (options.age && (options.id.empty() || options.age->count() < 0)) {
        throw std::invalid_argument("age needs an id, and cannot be negative.");
    }
    Request request;
    request.id = options.id.empty() ? new_id() : options.id;
    request.timeout = options.timeout ? seconds_of(*options.timeout) : timeout;
    request.has_effect = true;
    request.has_own_id = !options.id.empty();
    request.has_own_expiry = options.expires.has_value();
    if (options.age) request.sent_before_at = now() - seconds_of(*options.age);
    if (options.expect) body["expect"] = *options.expect;
    if (options.expires) body["expires"] = format_time(*options.expires);
    if (!options.meta.empty()) body["meta"] = options.meta;
    if (options.wait_for_flow) {
        body["wait"] = "flow";
        request.timeout += flow_wait;
    }
    set_body(request, body);
    return request;
}

Json command_body(const std::string& command, const std::string& key, Json data) {
    Json body;
    body["command"] = command;
    body["key"] = key;
    if (!data.is_null()) body["data"] = std::move(data);
    return body;
}

}  // namespace

Request command_request(const std::string& command, const std::string& key, Json data, const SendOptions& options,
                        Seconds timeout) {
    auto request = request_with_effect(command_body(command, key, std::move(data)), options, timeout);
    request.entities = {entity_name(command, key)};
    request.may_overlap =
        !options.wait_for_flow && command.rfind("bus.", 0) != 0 && request.body.size() <= overlap_limit;
    return request;
}

Request batch_request(const std::vector<Step>& steps, const SendOptions& options, Seconds timeout) {
    if (options.expect) throw std::invalid_argument("A batch has no expect of its own. Give it to a step.");
    if (steps.empty()) throw BadRequest(fault("bad_data", "A batch needs at least one step."));
    Json body;
    body["command"] = "bus.batch";
    std::vector<std::string> entities;
    for (const auto& step : steps) {
        auto command = command_body(step.command, step.key, step.data);
        if (step.expect) command["expect"] = *step.expect;
        body["data"]["commands"].push_back(std::move(command));
        entities.push_back(entity_name(step.command, step.key));
    }
    std::sort(entities.begin(), entities.end());
    entities.erase(std::unique(entities.begin(), entities.end()), entities.end());
    auto request = request_with_effect(std::move(body), options, timeout);
    request.entities = std::move(entities);
    return request;
}

Request bus_request(const std::string& verb, Json arguments, Seconds timeout) {
    const auto command = verb.rfind("bus.", 0) == 0 ? verb : "bus." + verb;
    Request request;
    request.id = new_id();
    request.timeout = timeout + seconds_of(Duration(std::max<Seq>(number_in(arguments, "wait_ms"), 0)));
    if (command == "bus.find" || command == "bus.count") request.timeout += search_time;
    // These have their outcomes stored under their ids, as a plugin's commands do.
    for (const char* each :
         {"bus.schedule", "bus.unschedule", "bus.retry", "bus.discard", "bus.put", "bus.erase", "bus.batch"}) {
        request.has_effect = request.has_effect || command == each;
    }
    Json body;
    body["command"] = command;
    body["data"] = std::move(arguments);
    set_body(request, body);
    return request;
}

bool Call::sends_time_left() const { return request.has_effect && request.timeout <= longest_expiry; }

std::string Call::begin_attempt(Token new_token, const Call* before, Seconds now) {
    if (!first_sent_at) first_sent_at = now;
    auto body = request.body;
    body.pop_back();
    was_sent_ahead = before != nullptr;
    if (was_sent_ahead) body += R"(,"after":)" + quoted_text(before->request.id);
    const Seconds time_left = was_sent_ahead ? request.timeout : deadline - now;
    if (sends_time_left()) body += R"(,"expires_ms":)" + whole_milliseconds(time_left, 0.001);
    if (request.has_effect && unanswered > 0) body += R"(,"age_ms":)" + whole_milliseconds(now - *first_sent_at, 0);
    body += '}';
    token = new_token;
    ++unanswered;
    return body;
}

void Call::end_attempt(const std::string& code) {
    if (code != "unknown_outcome") --unanswered;
    if (code == "unavailable" || code == "internal") may_have_begun = true;
}

bool Call::was_premature(const std::string& code) const {
    // An attempt that was sent ahead spends its `expires_ms` in line, while the call's time-out has yet to begin.
    // And it is a bad request if the id that it names is malformed.
    return was_sent_ahead && (code == "out_of_order" || code == "expired" || code == "bad_request");
}

bool Call::has_run_out_of_time(Seconds now) const {
    // The daemon's clock may run a little faster than this one.
    const Seconds drift = 0.002 + request.timeout / 1000;
    return sends_time_left() && (!request.has_own_expiry || now >= deadline - drift);
}

std::string Call::fate() const {
    if (!request.has_effect) return "";
    if (unanswered > 0) return "The command may or may not have been applied. ";
    if (may_have_begun || !last_error.empty()) return "The command was not applied, and never will be. ";
    return "The command did not begin, and never will. ";
}

}  // namespace busbar::detail
