#include "busbar/member.hpp"

#include "encoding.hpp"
#include "fault.hpp"
#include "json_text.hpp"
#include "lease_loop.hpp"
#include "replies.hpp"

namespace busbar {
namespace detail {
namespace {

/// Turns a group's deliveries into calls of a handler, and those into reports.
class Deliveries final : public Job {
public:
    using Handler = std::function<void(const Change&)>;

    Deliveries(Connection& connection, std::string group, MemberOptions options, const Handler& handle)
        : connection_(&connection), group_(std::move(group)), options_(std::move(options)), handle_(&handle) {}

    [[nodiscard]] Settings settings() const override {
        Json arguments = {
            {"group", group_}, {"start", options_.from_head ? "head" : "oldest"}, {"lease_ms", options_.lease.count()}};
        if (options_.topic) arguments["topic"] = *options_.topic;
        const Dialect dialect{"bus.consume", "deliveries", "delivery", R"("handled":0)"};
        return {dialect, "consume for " + group_, arguments, Json::object(), options_.limit, options_.limit};
    }

    Seconds accept(const Json& /*result*/) override { return seconds_of(options_.lease); }

    Done run(const std::string& text, const std::function<bool()>& may_go_on) override {
        auto delivery = decode_item(text);
        int handled = 0;
        for (auto& each : take(delivery, "changes")) {
            // Once the lease is lost, another member may be on this entity, and going on would break its order.
            if (!may_go_on()) return {handled_member(handled), handled};
            const auto change = change_of(std::move(each));
            try {
                (*handle_)(change);
            } catch (const Park&) {
                return failure(change, handled, "park");
            } catch (...) {
                return failure(change, handled, "fail");
            }
            ++handled;
        }
        return {"", handled};
    }

private:
    static std::string handled_member(int handled) { return R"("handled":)" + std::to_string(handled); }

    /// The report on the exception that is being handled.
    [[nodiscard]] Done failure(const Change& change, int handled, const std::string& verdict) const {
        const auto cause = current_exception_text();
        connection_->log(LogLevel::error,
                         "The handler of " + group_ + " failed on change " + std::to_string(change.seq) + ": " + cause);
        return {handled_member(handled) + ",\"" + verdict + "\":" + quoted_text(cause), handled + 1};
    }

    Connection* connection_;
    std::string group_;
    MemberOptions options_;
    const Handler* handle_;
};

}  // namespace
}  // namespace detail

Member::Member(std::string group, MemberOptions options) : group_(std::move(group)), options_(std::move(options)) {
    if (options_.limit < 1 || options_.limit > 10'000) throw std::invalid_argument("limit must be from 1 to 10000.");
    if (options_.lease.count() <= 0) throw std::invalid_argument("lease must be above 0.");
}

void Member::run(const Client& client, const std::function<void(const Change&)>& handle) {
    if (!handle) throw std::invalid_argument("A member needs a handler.");
    const auto connection = detail::connection_of(client);
    detail::Deliveries deliveries(*connection, group_, options_, handle);
    detail::LeaseLoop(*connection, deliveries, [this] { return is_stopping_.load(); }).run();
}

}  // namespace busbar
