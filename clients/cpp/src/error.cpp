#include "encoding.hpp"
#include "fault.hpp"

namespace busbar {

Error::Error(std::shared_ptr<const detail::Fault> fault)
    : std::runtime_error(fault->code + (fault->reason.empty() ? "" : " (" + fault->reason + ")") + ": " +
                         fault->message),
      fault_(std::move(fault)) {}

const std::string& Error::code() const noexcept { return fault_->code; }
const std::string& Error::reason() const noexcept { return fault_->reason; }
const std::string& Error::message() const noexcept { return fault_->message; }
bool Error::retry() const noexcept { return fault_->retry; }
const std::string& Error::id() const noexcept { return fault_->id; }
const Json& Error::details() const noexcept { return fault_->details; }

Seq Conflict::version() const { return detail::number_in(details(), "version"); }
Seq Gone::oldest() const { return detail::number_in(details(), "oldest"); }
Seq Gone::head() const { return detail::number_in(details(), "head"); }

Refused::Refused(const std::string& reason, const std::string& message)
    : Error(detail::fault_of({{"code", "refused"}, {"reason", reason}, {"message", message.empty() ? reason : message}},
                             "")) {}

namespace detail {

std::shared_ptr<const Fault> fault_of(Json details, const std::string& id) {
    return std::make_shared<const Fault>(Fault{text_in(details, "code"), text_in(details, "reason"),
                                               text_in(details, "message"), flag_in(details, "retry"), id,
                                               std::move(details)});
}

std::shared_ptr<const Fault> fault(const std::string& code, const std::string& message, const std::string& id) {
    return fault_of({{"code", code}, {"message", message}, {"retry", code == "timeout"}}, id);
}

std::exception_ptr exception_of(const std::shared_ptr<const Fault>& fault) {
    const auto& code = fault->code;
    for (const char* each : {"bad_json", "bad_request", "bad_data", "too_large", "unknown_command", "id_reused"}) {
        if (code == each) return std::make_exception_ptr(BadRequest(fault));
    }
    if (code == "forbidden") return std::make_exception_ptr(Forbidden(fault));
    if (code == "not_found") return std::make_exception_ptr(NotFound(fault));
    if (code == "expired") return std::make_exception_ptr(Expired(fault));
    if (code == "id_expired") return std::make_exception_ptr(IdExpired(fault));
    if (code == "conflict") return std::make_exception_ptr(Conflict(fault));
    if (code == "refused") return std::make_exception_ptr(Refused(fault));
    if (code == "gone") return std::make_exception_ptr(Gone(fault));
    if (code == "timeout") return std::make_exception_ptr(Timeout(fault));
    return fault->retry ? std::make_exception_ptr(Unavailable(fault)) : std::make_exception_ptr(Error(fault));
}

std::string current_exception_text() {
    try {
        throw;
    } catch (const std::exception& error) {
        return *error.what() == '\0' ? "An exception with no message." : error.what();
    } catch (...) {
        return "An exception that is no std::exception.";
    }
}

}  // namespace detail
}  // namespace busbar
