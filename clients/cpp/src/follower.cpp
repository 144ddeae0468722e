#include "busbar/follower.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <deque>

#include "connection.hpp"
#include "encoding.hpp"
#include "replies.hpp"

namespace busbar {

void to_json(Json& json, const Place& place) {
    json = Json::object();
    if (place.after) json["after"] = *place.after;
    if (!place.store.empty()) json["store"] = place.store;
    if (!place.term.empty()) json["term"] = place.term;
    if (place.readable) json["readable"] = *place.readable;
    if (place.sparse) json["sparse"] = true;
}

void from_json(const Json& json, Place& place) {
    // `value` throws for what is no object, so that a damaged place is not taken for the start of the journal.
    place = {std::nullopt, json.value("store", ""), json.value("term", ""), std::nullopt, json.value("sparse", false)};
    if (json.contains("after")) place.after = json["after"].get<Seq>();
    if (json.contains("readable")) place.readable = json["readable"].get<std::vector<std::string>>();
}

/// Reads the journal page by page. A consumer's place moves with the next request, so after a page was handled.
class Follower::Reader {
public:
    Reader(const Client& client, const std::vector<std::string>& topics, FollowOptions options)
        : connection_(detail::connection_of(client)), options_(std::move(options)), place_(options_.from) {
        if ((options_.since && options_.from_head) || (place_.after && (options_.since || options_.from_head))) {
            throw std::invalid_argument("Give at most one of from, since and from_head.");
        }
        topic_ = topics.size() > 1 ? Json(topics) : Json(topics.empty() ? "" : topics.front());
        if (options_.from_head) {
            const auto page = connection_->ask("changes", {{"topic", topic_}, {"limit", 1}});
            place_ = place_in(page, "head");
            place_.sparse = false;
        }
    }

    std::optional<Change> next() {
        while (changes_.empty() && !is_over_ && !is_stopping_) fetch();
        if (changes_.empty() || is_stopping_) return std::nullopt;
        auto change = std::move(changes_.front());
        changes_.pop_front();
        const bool was_sparse = place_.sparse;
        place_ = page_end_;
        if (!changes_.empty()) {
            // The holes that the page has passed may still be ahead of this change.
            place_.after = change.seq;
            place_.sparse = place_.sparse || was_sparse;
        }
        return change;
    }

    [[nodiscard]] const Place& place() const { return place_; }

    void commit() {
        if (options_.consumer.empty()) throw std::logic_error("Only a follower with a consumer can commit.");
        if (place_.after) connection_->ask("changes", arguments(1, 0));
    }

    void stop() noexcept { is_stopping_ = true; }

private:
    static Place place_in(const Json& page, const char* member) {
        auto place = page.get<Place>();
        place.after = detail::number_in(page, member);
        return place;
    }

    [[nodiscard]] Json arguments(int limit, detail::Seconds wait) const {
        Json arguments = place_;
        if (!place_.after && options_.since) arguments["since"] = detail::format_time(*options_.since);
        // The daemon takes no `since` with a consumer, which is therefore named from the second request on.
        if (!options_.consumer.empty() && !arguments.contains("since")) arguments["consumer"] = options_.consumer;
        arguments["topic"] = topic_;
        arguments["limit"] = limit;
        arguments["wait_ms"] = std::llround(wait * 1000);
        return arguments;
    }

    void fetch() {
        // The wait adds to the time-out, so a client with a short time-out gets short polls.
        const auto wait = has_started_ && !options_.until_head ? std::clamp(connection_->timeout(), 1.0, 10.0) : 0.0;
        auto request = detail::bus_request("changes", arguments(options_.limit, wait), connection_->timeout());
        request.ends_if_refused = has_started_;
        try {
            auto page = connection_->ask_unless(std::move(request), [this] { return is_stopping_.load(); });
            if (page) accept(*page);
        } catch (const Gone& gone) {
            if (!options_.on_gone) throw;
            skip(gone);
        } catch (const Unavailable& error) {
            if (!has_started_) throw;
            connection_->log(LogLevel::warning, "Still trying to follow changes. " + error.message());
        }
    }

    void accept(Json& page) {
        page_end_ = place_in(page, "next");
        if (options_.until_head) {
            // A rewind can leave the head below where it was.
            const Seq head = detail::number_in(page, "head");
            end_ = std::min(end_.value_or(head), head);
            if (page_end_.after >= end_) {
                page_end_.after = end_;
                // It takes one more request to move a consumer past the last page.
                is_over_ = options_.consumer.empty() || place_.after == end_;
            }
        }
        for (auto& each : detail::take(page, "changes")) {
            if (detail::number_in(each, "seq") <= page_end_.after)
                changes_.push_back(detail::change_of(std::move(each)));
        }
        // A request with no place takes whatever is left, and so accepts holes.
        if (!place_.after && !options_.since && options_.consumer.empty()) place_.sparse = true;
        if (changes_.empty()) place_ = page_end_;
        has_started_ = true;
        is_skipping_ = false;
    }

    /// Goes on with all that is left. A plugin's own retention makes holes far above the oldest change.
    void skip(const Gone& gone) {
        // Pruning can overtake the new place before anything was read from it. That is still the same gap.
        if (!is_skipping_) options_.on_gone(gone);
        is_skipping_ = true;
        const bool is_pruned = gone.reason() == "pruned";
        if (is_pruned && !place_.after && !place_.sparse) {
            // Only the daemon knows where a consumer or a time is. If that is below the oldest change, it says so
            // again.
            place_.sparse = true;
            return;
        }
        const Seq after = std::max<Seq>(gone.oldest() - 1, is_pruned ? place_.after.value_or(0) : 0);
        place_ = {after, "", "", place_.readable, true};
    }

    std::shared_ptr<detail::Connection> connection_;
    FollowOptions options_;
    Json topic_;
    /// It is just after the change that was given last.
    Place place_;
    /// The changes of the latest page that are yet to be given, and the place after them.
    std::deque<Change> changes_;
    Place page_end_;
    /// The head at which `until_head` ends.
    std::optional<Seq> end_;
    bool has_started_ = false;
    bool is_skipping_ = false;
    bool is_over_ = false;
    std::atomic<bool> is_stopping_{false};
};

Follower::Follower(const Client& client, const std::vector<std::string>& topics, FollowOptions options)
    : reader_(std::make_unique<Reader>(client, topics, std::move(options))) {}

Follower::~Follower() = default;
Follower::Follower(Follower&& other) noexcept = default;
Follower& Follower::operator=(Follower&& other) noexcept = default;

std::optional<Change> Follower::next() { return reader_->next(); }
Place Follower::place() const { return reader_->place(); }
void Follower::commit() { reader_->commit(); }
void Follower::stop() noexcept { reader_->stop(); }

}  // namespace busbar
