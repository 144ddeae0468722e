#include "hand.hpp"

#include <algorithm>

#include "encoding.hpp"
#include "json_text.hpp"

namespace busbar::detail {

void Hand::take(Json items, Seconds lease, Seconds now) {
    const std::lock_guard lock(mutex_);
    // A third leaves time for an extension that is late or lost.
    extend_every_ = lease / 3;
    extend_at_ = now + extend_every_;
    hold_ = std::clamp(extend_every_, 0.01, longest_hold);
    pass_at_ = now + hold_;
    for (auto& item : items) {
        if (item.is_string()) waiting_.push_back(std::move(item.get_ref<std::string&>()));
    }
}

std::optional<std::string> Hand::begin(Seconds now) {
    const std::lock_guard lock(mutex_);
    if (now >= pass_at_) pass_waiting();
    if (waiting_.empty()) return std::nullopt;
    auto item = std::make_optional(std::move(waiting_.front()));
    waiting_.pop_front();
    running_ = token_of(*item);
    is_running_lost_ = false;
    return item;
}

void Hand::finish(const std::string& members) {
    const std::lock_guard lock(mutex_);
    reports_.push_back(report(Report::Kind::outcome, std::move(*running_), members));
    running_.reset();
}

void Hand::pass_all() {
    const std::lock_guard lock(mutex_);
    pass_waiting();
}

std::vector<Report> Hand::take_reports() {
    const std::lock_guard lock(mutex_);
    return take_oldest_reports();
}

std::vector<Report> Hand::take_urgent_reports(Seconds now, bool is_stopping) {
    const std::lock_guard lock(mutex_);
    std::vector<Report> reports;
    if (!running_) return reports;
    if (is_stopping || now >= pass_at_) {
        pass_waiting();
        reports = take_oldest_reports();
    }
    if (now >= extend_at_ && !is_running_lost_) {
        extend_at_ = now + extend_every_;
        reports.push_back(report(Report::Kind::extension, *running_, R"("extend":true)"));
    }
    return reports;
}

void Hand::put_back(std::vector<Report> reports) {
    const std::lock_guard lock(mutex_);
    for (auto each = reports.rbegin(); each != reports.rend(); ++each) {
        if (each->kind != Report::Kind::extension) reports_.push_front(std::move(*each));
    }
}

bool Hand::lose(const std::string& token) {
    const std::lock_guard lock(mutex_);
    if (running_ != token) return false;
    is_running_lost_ = true;
    return true;
}

bool Hand::has_lost_running_item() const {
    const std::lock_guard lock(mutex_);
    return is_running_lost_;
}

std::size_t Hand::owed() const {
    const std::lock_guard lock(mutex_);
    return reports_.size();
}

Seconds Hand::hold() const {
    const std::lock_guard lock(mutex_);
    return hold_;
}

Report Hand::report(Report::Kind kind, std::string token, const std::string& members) const {
    std::string text;
    text.reserve(token.size() + members.size() + 24);
    text.append("{\"").append(dialect_.token).append("\":").append(quoted_text(token));
    if (!members.empty()) text.append(",").append(members);
    text += '}';
    return {kind, std::move(token), std::move(text)};
}

std::string Hand::token_of(const std::string& item) const { return leading_string(from_member(item, dialect_.token)); }

void Hand::pass_waiting() {
    for (const auto& item : waiting_) {
        reports_.push_back(report(Report::Kind::pass, token_of(item), dialect_.pass));
    }
    waiting_.clear();
}

std::vector<Report> Hand::take_oldest_reports() {
    // A request holds 10,000, and one of those may be an extension.
    constexpr std::size_t most = 9'999;
    std::vector<Report> taken;
    for (std::size_t bytes = 0; !reports_.empty() && taken.size() < most; reports_.pop_front()) {
        bytes += reports_.front().text.size();
        if (bytes > report_limit && !taken.empty()) break;
        taken.push_back(std::move(reports_.front()));
    }
    return taken;
}

}  // namespace busbar::detail
