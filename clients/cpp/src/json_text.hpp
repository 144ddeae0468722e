// Cuts JSON text into its parts. A tree costs several times as much, and most of a task's members need none.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "busbar/values.hpp"

namespace busbar::detail {

/// Steps through the members or elements of the object or array that a text begins with. Any other text has none.
/// It does not check that the text is JSON, but stays within it.
class Children {
public:
    explicit Children(std::string_view text);

    /// Moves to the next child, and returns whether there is one.
    bool next();
    /// The member's name, as it is written between its quotes.
    [[nodiscard]] std::string_view name() const { return name_; }
    std::string_view value();
    /// All the text from the child's value on. After the last child, that is from the closing bracket on.
    [[nodiscard]] std::string_view rest() const { return rest_; }

private:
    std::string_view rest_;
    std::string_view name_;
    std::string_view value_;
    bool is_object_ = false;
    bool is_at_child_ = false;
};

/// The text from the value of an object's member on, or "" if it has no such member.
std::string_view from_member(std::string_view object, std::string_view name);

/// What the text begins with. A value of another type gives "" or 0.
std::string leading_string(std::string_view text);
Seq leading_integer(std::string_view text);

/// Like `decode`, but each element of the array `result.NAME` is left as a string that has its text.
std::optional<Json> decode_around(std::string_view reply, const char* name);
/// Decodes such an element, or a part of one. Throws `Error` with the code `bad_reply` if it is no JSON.
Json decode_item(std::string_view text);

}  // namespace busbar::detail
