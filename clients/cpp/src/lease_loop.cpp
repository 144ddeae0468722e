#include "lease_loop.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "encoding.hpp"

namespace busbar::detail {
namespace {

// The long poll is short, because a loop that is told to stop waits for its end: items may be on their way already.
constexpr Duration poll_wait{1000};
constexpr Seconds exchange_timeout = 5;
// The items of one request should take about this long, so slow ones come one at a time.
constexpr Seconds round_time = 0.05;
// So many reports are worth a request of their own.
constexpr std::size_t reports_sent_ahead = 128;

}  // namespace

LeaseLoop::LeaseLoop(Connection& connection, Job& job, std::function<bool()> is_stopping)
    : connection_(&connection),
      job_(&job),
      settings_(job.settings()),
      is_stopping_(std::move(is_stopping)),
      hand_(settings_.dialect),
      limit_(settings_.first_limit) {}

void LeaseLoop::run() {
    auto keeper = start_thread([this] { keep(); });
    std::exception_ptr error;
    try {
        while (!is_stopping_()) {
            ask();
            work();
        }
    } catch (...) {
        error = std::current_exception();
    }
    {
        const std::lock_guard lock(keeper_mutex_);
        needs_keeper_ = false;
    }
    keeper_dismissed_.notify_one();
    keeper.join();
    if (error) std::rethrow_exception(error);
    report_the_rest();
}

/// Sends the reports and asks for items, unless there are more reports than one request holds.
void LeaseLoop::ask() {
    auto reports = hand_.take_reports();
    const bool only_reports = hand_.owed() > 0;
    Json arguments = is_introduced_ ? Json::object() : settings_.introduction;
    arguments["limit"] = only_reports ? 0 : limit_;
    arguments["wait_ms"] = only_reports || !is_introduced_ ? 0 : poll_wait.count();
    const Seconds overdue_at = reports.empty() ? now() + 2 * seconds_of(poll_wait) : never;
    auto exchange = send(std::move(reports), std::move(arguments));
    await_those_sent_ahead();
    auto result = await(std::move(exchange), [&] { return is_stopping_() && now() > overdue_at; });
    is_introduced_ = result.has_value();
    if (!result || only_reports) return;
    const Seconds lease = job_->accept(*result);
    hand_.take(take(*result, settings_.dialect.items), lease, now());
}

void LeaseLoop::work() {
    const std::function<bool()> may_go_on = [this] { return !is_stopping_() && !hand_.has_lost_running_item(); };
    const Seconds began_at = now();
    int count = 0;
    while (!is_stopping_()) {
        const auto item = hand_.begin(now());
        if (!item) break;
        if (hand_.owed() >= reports_sent_ahead) sent_ahead_.push_back(send(hand_.take_reports(), {{"limit", 0}}));
        const auto done = job_->run(*item, may_go_on);
        hand_.finish(done.members);
        count += done.count;
    }
    if (count == 0) return;
    const double affordable = round_time * count / std::max(now() - began_at, 1e-6);
    const double highest = std::min(2 * limit_, settings_.highest_limit);
    limit_ = static_cast<int>(std::clamp(affordable, 1.0, highest));
}

void LeaseLoop::report_the_rest() {
    await_those_sent_ahead();
    hand_.pass_all();
    while (hand_.owed() > 0) {
        if (await(send(hand_.take_reports(), {{"limit", 0}}), [] { return false; })) continue;
        connection_->log(LogLevel::warning, "Stopping with " + std::to_string(hand_.owed()) + " " +
                                                settings_.dialect.items + " unreported. They will be run again.");
        return;
    }
}

void LeaseLoop::keep() {
    const auto is_dismissed = [this] {
        const std::lock_guard lock(keeper_mutex_);
        return !needs_keeper_;
    };
    while (true) {
        {
            std::unique_lock lock(keeper_mutex_);
            const std::chrono::duration<Seconds> pause(hand_.hold() / 5);
            if (keeper_dismissed_.wait_for(lock, pause, [this] { return !needs_keeper_; })) return;
        }
        auto reports = hand_.take_urgent_reports(now(), is_stopping_());
        if (reports.empty()) continue;
        const bool only_extends = reports.front().kind == Report::Kind::extension;
        try {
            await(send(std::move(reports), {{"limit", 0}}), [&] { return only_extends && is_dismissed(); });
        } catch (const Error&) {
            // A right is lost, or the client is closed. The next request for items meets that too, and throws it.
        }
    }
}

LeaseLoop::Exchange LeaseLoop::send(std::vector<Report> reports, Json arguments) {
    arguments.update(settings_.arguments);
    Request request;
    request.timeout = exchange_timeout;
    // An item is decoded when its turn comes, into the memory that the one before it has freed.
    request.undecoded = settings_.dialect.items;
    // Each report was encoded on its own, so that one which JSON cannot hold fails only its own item.
    auto& body = request.body;
    body.append(R"({"command":")").append(settings_.dialect.command).append(R"(","data":{"done":[)");
    for (const auto& report : reports) body.append(report.text).append(",");
    if (!reports.empty()) body.pop_back();
    body.append("],").append(encode(arguments), 1).append("}");
    return {std::move(reports), connection_->pose(std::move(request))};
}

void LeaseLoop::await_those_sent_ahead() {
    for (auto& exchange : std::exchange(sent_ahead_, {})) await(std::move(exchange), [] { return false; });
}

std::optional<Json> LeaseLoop::await(Exchange exchange, const std::function<bool()>& gives_up) {
    auto& reports = exchange.reports;
    std::optional<Json> result;
    try {
        result = connection_->await_unless(std::move(exchange.question), gives_up);
    } catch (const Unavailable& error) {
        connection_->log(LogLevel::warning, "Still trying to " + settings_.purpose + ". " + error.message());
    } catch (const Error&) {
        hand_.put_back(std::move(reports));
        throw;
    }
    if (result) {
        note_ignored(reports, *result);
    } else {
        hand_.put_back(std::move(reports));
    }
    return result;
}

void LeaseLoop::note_ignored(const std::vector<Report>& reports, Json& result) {
    for (auto& rejection : take(result, "rejected")) {
        const auto message = text_in(take(rejection, "error"), "message");
        connection_->log(LogLevel::error, "The daemon rejected a report: " + message);
    }
    std::set<std::string> stale;
    for (const auto& token : take(result, "stale")) {
        if (token.is_string()) stale.insert(token.get<std::string>());
    }
    int late = 0;
    for (const auto& report : reports) {
        if (stale.count(report.token) == 0) continue;
        if (report.kind == Report::Kind::outcome) ++late;
        // An extension that its own item's outcome has overtaken is stale too, and means nothing.
        if (report.kind == Report::Kind::extension && hand_.lose(report.token)) {
            connection_->log(LogLevel::warning, std::string("A ") + settings_.dialect.token +
                                                    " is still running, but it has timed out, its lease has ended or "
                                                    "the daemon restarted. Its outcome will be ignored.");
        }
    }
    if (late == 0) return;
    connection_->log(LogLevel::warning, std::to_string(late) + " reports came after their " + settings_.dialect.items +
                                            " had ended or the daemon restarted.");
}

}  // namespace busbar::detail
