// Making errors.
#pragma once

#include <exception>
#include <memory>
#include <string>

#include "busbar/error.hpp"

namespace busbar::detail {

/// All that an `Error` holds.
struct Fault {
    std::string code;
    std::string reason;
    std::string message;
    bool retry = false;
    std::string id;
    Json details;
};

/// From the `error` of a reply.
std::shared_ptr<const Fault> fault_of(Json details, const std::string& id);
/// For an error that the library finds by itself.
std::shared_ptr<const Fault> fault(const std::string& code, const std::string& message, const std::string& id = {});
/// The subclass of `Error` that goes with the code.
std::exception_ptr exception_of(const std::shared_ptr<const Fault>& fault);
/// What the exception that is being handled says.
std::string current_exception_text();

}  // namespace busbar::detail
