// Errors, sorted by what a caller can do about them.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "busbar/values.hpp"

namespace busbar {

namespace detail {
struct Fault;
}

/// A request did not succeed. `what()` has the code and the message.
class Error : public std::runtime_error {
public:
    explicit Error(std::shared_ptr<const detail::Fault> fault);

    /// The protocol's error code, or one of the library's: `timeout`, `closed`, `other_bus` and `bad_reply`.
    [[nodiscard]] const std::string& code() const noexcept;
    /// The finer cause of `refused`, `gave_up` and `gone`. Otherwise it is empty.
    [[nodiscard]] const std::string& reason() const noexcept;
    [[nodiscard]] const std::string& message() const noexcept;
    /// Whether the same request may succeed later.
    [[nodiscard]] bool retry() const noexcept;
    /// The request's id. Sending a command again under it never applies it twice.
    [[nodiscard]] const std::string& id() const noexcept;
    /// The reply's whole `error` object, with members such as a batch's `index`.
    [[nodiscard]] const Json& details() const noexcept;

private:
    // It is shared so that copying an exception cannot throw.
    std::shared_ptr<const detail::Fault> fault_;
};

/// The request is wrong: `bad_json`, `bad_request`, `bad_data`, `too_large`, `unknown_command` or `id_reused`.
struct BadRequest : Error {
    using Error::Error;
};

/// This client lacks the right.
struct Forbidden : Error {
    using Error::Error;
};

/// A bus command named a plugin, consumer, schedule or flow that does not exist.
struct NotFound : Error {
    using Error::Error;
};

/// The command's `expires` has passed.
struct Expired : Error {
    using Error::Error;
};

/// A command was sent again after the daemon may have forgotten its id. It may or may not have been applied.
struct IdExpired : Error {
    using Error::Error;
};

/// The entity's version is not the one in `expect`.
struct Conflict : Error {
    using Error::Error;
    /// The entity's version now.
    [[nodiscard]] Seq version() const;
};

/// The use case said no. A worker throws it to refuse, and the sender catches it.
struct Refused : Error {
    using Error::Error;
    explicit Refused(const std::string& reason, const std::string& message = {});
};

/// The changes asked for were pruned, or the place that they follow is not in the daemon's history.
struct Gone : Error {
    using Error::Error;
    /// The first seq that the journal holds.
    [[nodiscard]] Seq oldest() const;
    /// The latest seq.
    [[nodiscard]] Seq head() const;
};

/// The request could not be served for now, and the client has stopped trying.
struct Unavailable : Error {
    using Error::Error;
};

/// Time ran out. The message says whether the command may have been applied; send it again with `id()` to find out.
struct Timeout : Unavailable {
    using Unavailable::Unavailable;
};

}  // namespace busbar
