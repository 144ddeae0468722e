#include "busbar/client.hpp"

#include <algorithm>
#include <limits>

#include "connection.hpp"
#include "encoding.hpp"
#include "fault.hpp"
#include "replies.hpp"

namespace busbar {
namespace detail {
namespace {

/// A list that the daemon gives a page at a time.
class Pages {
public:
    /// A page has its items in `member`, and its `next` goes back as the argument `cursor`.
    struct Form {
        const char* verb;
        const char* member;
        const char* cursor;
    };

    Pages(const Client& client, Form form, Json arguments, std::optional<std::size_t> limit = {})
        : connection_(connection_of(client)),
          form_(form),
          arguments_(std::move(arguments)),
          wanted_(limit.value_or(std::numeric_limits<std::size_t>::max())) {}

    std::optional<Json> next() {
        while (index_ == items_.size()) {
            if (wanted_ == 0) return std::nullopt;
            arguments_["limit"] = std::min<std::size_t>(wanted_, 1000);
            auto page = connection_->ask(form_.verb, arguments_);
            items_ = take(page, form_.member);
            index_ = 0;
            arguments_[form_.cursor] = take(page, "next");
            wanted_ = arguments_[form_.cursor].is_null() ? 0 : wanted_ - std::min(wanted_, items_.size());
        }
        return std::make_optional(std::move(items_[index_++]));
    }

private:
    std::shared_ptr<Connection> connection_;
    Form form_;
    Json arguments_;
    std::size_t wanted_;
    Json items_;
    std::size_t index_ = 0;
};

template <class Item>
Listing<Item> listing_of(Pages pages, Item (*read)(Json)) {
    return Listing<Item>([pages = std::move(pages), read]() mutable {
        auto item = pages.next();
        return item ? std::make_optional(read(std::move(*item))) : std::nullopt;
    });
}

Json selection_of(const std::string& plugin, const Query& query) {
    return {{"plugin", plugin}, {"prefix", query.prefix}, {"where", query.where}};
}

}  // namespace

std::shared_ptr<Connection> connection_of(const Client& client) {
    if (!client.connection_) throw Error(fault("closed", "The client has been moved from."));
    return client.connection_;
}

}  // namespace detail

When::When(Json arguments) : arguments_(std::move(arguments)) {}

When When::at(Time time) { return When(Json::object({{"at", detail::format_time(time)}})); }

When When::after(Duration delay) { return When(Json::object({{"after_ms", delay.count()}})); }

When When::cron(const std::string& expression, const std::string& zone) {
    return When(Json::object({{"cron", expression}, {"zone", zone}}));
}

When When::every(Duration interval) const {
    When repeated = *this;
    repeated.arguments_["every_ms"] = interval.count();
    return repeated;
}

Client::Client() : Client(ClientOptions()) {}

Client::Client(const std::string& endpoints) : Client(ClientOptions{{endpoints}}) {}

Client::Client(const ClientOptions& options) : connection_(std::make_shared<detail::Connection>(options)) {}

Client::~Client() { close(); }

Client::Client(Client&& other) noexcept = default;

Client& Client::operator=(Client&& other) noexcept {
    if (this != &other) {
        close();
        connection_ = std::move(other.connection_);
    }
    return *this;
}

Reply Client::send(const std::string& command, const std::string& key, Json data, const SendOptions& options) {
    return send_async(command, key, std::move(data), options).get();
}

std::future<Reply> Client::send_async(const std::string& command, const std::string& key, Json data,
                                      const SendOptions& options) {
    const auto connection = detail::connection_of(*this);
    auto request = detail::command_request(command, key, std::move(data), options, connection->timeout());
    return connection->start(std::move(request), detail::reply_of);
}

BatchReply Client::batch(const std::vector<Step>& steps, const SendOptions& options) {
    return batch_async(steps, options).get();
}

std::future<BatchReply> Client::batch_async(const std::vector<Step>& steps, const SendOptions& options) {
    const auto connection = detail::connection_of(*this);
    return connection->start(detail::batch_request(steps, options, connection->timeout()), detail::batch_reply_of);
}

Entity Client::get(const std::string& plugin, const std::string& key, std::optional<Time> at) {
    Json arguments = {{"plugin", plugin}, {"key", key}};
    if (at) arguments["at"] = detail::format_time(*at);
    auto entity = detail::entity_of(call("get", std::move(arguments)));
    entity.key = key;
    return entity;
}

Listing<Entity> Client::list(const std::string& plugin, const std::string& prefix) {
    detail::Pages pages(*this, {"list", "entities", "after"}, {{"plugin", plugin}, {"prefix", prefix}});
    return detail::listing_of(std::move(pages), detail::entity_of);
}

Listing<Entity> Client::find(const std::string& plugin, const Query& query) {
    auto arguments = detail::selection_of(plugin, query);
    if (!query.order.empty()) arguments["order"] = query.order;
    arguments["descending"] = query.descending;
    detail::Pages pages(*this, {"find", "entities", "after"}, std::move(arguments), query.limit);
    return detail::listing_of(std::move(pages), detail::entity_of);
}

std::int64_t Client::count(const std::string& plugin, const Query& query) {
    return detail::number_in(call("count", detail::selection_of(plugin, query)), "count");
}

Listing<Change> Client::history(const std::string& plugin, const std::string& key) {
    detail::Pages pages(*this, {"history", "changes", "before"}, {{"plugin", plugin}, {"key", key}});
    return detail::listing_of(std::move(pages), detail::change_of);
}

Time Client::schedule(const std::string& name, const When& when, const std::string& command, const std::string& key,
                      Json data) {
    Json arguments = when.arguments_;
    arguments["name"] = name;
    arguments["command"] = command;
    arguments["key"] = key;
    arguments["data"] = std::move(data);
    const auto result = call("schedule", std::move(arguments));
    if (const auto warning = detail::text_in(result, "warning"); !warning.empty()) {
        connection_->log(LogLevel::warning, warning);
    }
    return detail::parse_time(detail::text_in(result, "due"));
}

void Client::unschedule(const std::string& name) { call("unschedule", {{"name", name}}); }

Json Client::call(const std::string& verb, Json arguments) {
    return detail::connection_of(*this)->ask(verb, std::move(arguments));
}

void Client::flush() { detail::connection_of(*this)->flush(); }

void Client::close() noexcept {
    if (connection_) connection_->close();
}

}  // namespace busbar
