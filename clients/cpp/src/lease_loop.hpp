// The loop that a worker and a group's member share: take items under a lease, run them, and report.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "connection.hpp"
#include "hand.hpp"

namespace busbar::detail {

/// What a loop is for. The loops of several threads may share one.
class Job {
public:
    struct Settings {
        Dialect dialect;
        /// It follows "Still trying to" in the log.
        std::string purpose;
        /// The arguments of every request, and those that only the first has, as well as the first after an outage.
        Json arguments;
        Json introduction;
        int first_limit;
        int highest_limit;
    };

    struct Done {
        /// The report, as `Hand::finish` takes it.
        std::string members;
        /// How much of a request's `limit` was used up.
        int count;
    };

    Job() = default;
    virtual ~Job() = default;
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    Job(Job&&) = delete;
    Job& operator=(Job&&) = delete;

    [[nodiscard]] virtual Settings settings() const = 0;
    /// Takes the result of a request for items, and returns the length of their lease.
    virtual Seconds accept(const Json& result) = 0;
    /// Runs an item, given its text. One that has parts goes on to the next only while `may_go_on`.
    virtual Done run(const std::string& item, const std::function<bool()>& may_go_on) = 0;
};

/// The reports of quick items go with the request for the next, or ahead of it if they are many, so that the daemon
/// records some while the others run. All that cannot wait for that request is sent by a second thread, the keeper:
/// extensions, and the reports and passes that a slow item would hold up.
class LeaseLoop {
public:
    LeaseLoop(Connection& connection, Job& job, std::function<bool()> is_stopping);
    /// Returns once `is_stopping`, when it has reported on all that it holds.
    void run();

private:
    /// A request that is under way, and the reports in it.
    struct Exchange {
        std::vector<Report> reports;
        Connection::Question question;
    };

    void ask();
    void work();
    void report_the_rest();
    void keep();
    Exchange send(std::vector<Report> reports, Json arguments);
    /// The result of one request. Without one, the reports are kept for the next time.
    std::optional<Json> await(Exchange exchange, const std::function<bool()>& gives_up);
    void await_those_sent_ahead();
    void note_ignored(const std::vector<Report>& reports, Json& result);

    Connection* connection_;
    Job* job_;
    const Job::Settings settings_;
    const std::function<bool()> is_stopping_;
    Hand hand_;
    std::vector<Exchange> sent_ahead_;
    int limit_;
    bool is_introduced_ = false;

    std::mutex keeper_mutex_;
    std::condition_variable keeper_dismissed_;
    bool needs_keeper_ = true;
};

}  // namespace busbar::detail
