// JSON and times, as the protocol writes them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "busbar/values.hpp"
#include "system.hpp"

namespace busbar::detail {

/// Throws `BadRequest` for what the daemon could not read, or would read as something else.
std::string encode(const Json& value);
/// Gives nothing if the text is no JSON.
std::optional<Json> decode(std::string_view text);
/// The first number in a JSON text that `Json` would round, or nothing. 17 digits tell all doubles apart.
std::string_view first_rounded_number(std::string_view text);
/// Any bytes as a JSON string, cut short if there are many.
std::string quoted_text(const std::string& text);

/// An object's member. One that is absent or of another type gives "", false or 0.
std::string text_in(const Json& object, const char* name);
bool flag_in(const Json& object, const char* name);
Seq number_in(const Json& object, const char* name);
/// Moves a member out of an object. One that is absent gives null.
Json take(Json& object, const char* name);

std::string format_time(Time time);
/// Reads the UTC that the daemon writes. A time beyond the range of `Time` gives the end of that range.
Time parse_time(const std::string& text);
Seconds seconds_of(Duration duration);

}  // namespace busbar::detail
