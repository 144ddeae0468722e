// The tasks or deliveries that one thread holds, and the reports that it owes.
#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "busbar/values.hpp"
#include "system.hpp"

namespace busbar::detail {

/// This is half a frame, so that a request with the largest report still has room for the rest.
constexpr std::size_t report_limit = 4U << 20U;

/// What differs between `bus.work` and `bus.consume`. An item is a task or a delivery.
struct Dialect {
    const char* command;
    /// The member of the result that has the items, and the member of an item and its reports that has its token.
    const char* items;
    const char* token;
    /// The member of a report that gives an item back.
    const char* pass;
};

struct Report {
    enum class Kind { outcome, pass, extension };
    Kind kind;
    std::string token;
    std::string text;
};

/// An item waits, then runs, and then is a report. One that waits too long is a report too, which gives it back.
/// The running thread and the keeper of its leases share it. Nothing here waits.
class Hand {
public:
    explicit Hand(const Dialect& dialect) : dialect_(dialect) {}

    /// Takes the items of a reply, as an array of their texts. None of the reply before may be left.
    void take(Json items, Seconds lease, Seconds now);
    /// The next item to run, if there is one that is not too late.
    std::optional<std::string> begin(Seconds now);
    /// Ends the item that is running. `members` are those of its report, as JSON without the token and the braces.
    void finish(const std::string& members);
    /// Gives back every item that has not begun.
    void pass_all();

    /// The oldest reports, as many as a request holds.
    std::vector<Report> take_reports();
    /// The reports that cannot wait for the running item to end, and that item's extension if it is due.
    std::vector<Report> take_urgent_reports(Seconds now, bool is_stopping);
    /// Keeps reports that may not have arrived for the next request.
    void put_back(std::vector<Report> reports);
    /// Notes that the daemon no longer knows a token. Returns whether it is that of the running item.
    bool lose(const std::string& token);

    [[nodiscard]] bool has_lost_running_item() const;
    [[nodiscard]] std::size_t owed() const;
    /// How long an item may wait to begin, and a report for the items behind it.
    [[nodiscard]] Seconds hold() const;

private:
    [[nodiscard]] Report report(Report::Kind kind, std::string token, const std::string& members) const;
    [[nodiscard]] std::string token_of(const std::string& item) const;
    void pass_waiting();
    std::vector<Report> take_oldest_reports();

    static constexpr Seconds longest_hold = 0.25;

    const Dialect dialect_;
    mutable std::mutex mutex_;
    std::deque<std::string> waiting_;
    std::optional<std::string> running_;
    bool is_running_lost_ = false;
    std::deque<Report> reports_;
    Seconds hold_ = longest_hold;
    Seconds pass_at_ = never;
    Seconds extend_every_ = never;
    Seconds extend_at_ = never;
};

}  // namespace busbar::detail
