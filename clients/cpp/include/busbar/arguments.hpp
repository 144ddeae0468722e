// How a task's `data` becomes a use case's argument, without loss. Nothing here is API.
#pragma once

#include <exception>
#include <optional>
#include <type_traits>

#include "busbar/task.hpp"

namespace busbar::detail {

/// Stands for the argument of a use case that has none.
struct NoArguments {};

/// Throws `BadData` unless `understood`, which is the argument written back, has all that `data` says.
/// The JSON library skips unknown members, and rounds or wraps numbers, without a word.
void check_understood(const Json& data, const Json& understood);
/// The same for a stored state. That is not the sender's fault, so this throws `std::runtime_error`.
void check_state_kept(const Json& stored, const Json& understood);
/// The data without its members that are null, if it has any.
std::optional<Json> without_nulls(const Json& data);
/// Throws `BadData` for data that could not be read. `sample` is a valid argument or null, and helps to find the path.
[[noreturn]] void explain_unreadable(const Json& data, const Json& sample, const Json::exception& error);
Outcome outcome_of(Json data);

template <class Arguments>
Arguments convert_arguments(const Json& data) {
    try {
        return data.get<Arguments>();
    } catch (const Json::exception& error) {
        // The protocol lets null stand for an optional argument that is absent.
        if (const auto rest = without_nulls(data)) return convert_arguments<Arguments>(*rest);
        if constexpr (std::is_default_constructible_v<Arguments> && std::is_constructible_v<Json, const Arguments&>) {
            explain_unreadable(data, Json(Arguments()), error);
        } else {
            explain_unreadable(data, nullptr, error);
        }
    }
}

template <class Arguments>
Arguments read_arguments(const Json& data) {
    if constexpr (std::is_same_v<Arguments, NoArguments>) {
        check_understood(data, Json::object());
        return {};
    } else if constexpr (std::is_same_v<Arguments, Json>) {
        return data;
    } else if constexpr (std::is_same_v<Arguments, Outcome>) {
        return outcome_of(data);
    } else {
        auto arguments = convert_arguments<Arguments>(data);
        if constexpr (std::is_constructible_v<Json, const Arguments&>) check_understood(data, Json(arguments));
        return arguments;
    }
}

}  // namespace busbar::detail
