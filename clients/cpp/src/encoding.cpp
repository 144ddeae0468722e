#include "encoding.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>

#include "fault.hpp"

namespace busbar::detail {
namespace {

constexpr int nesting_limit = 64;
constexpr int number_overflow = 406;

void check_encodable(const Json& value, int depth) {
    // The JSON library would write null for it.
    if (value.is_number_float() && !std::isfinite(value.get<double>())) {
        throw BadRequest(fault("bad_json", "JSON has no NaN and no infinity."));
    }
    if (!value.is_structured()) return;
    if (depth > nesting_limit) throw BadRequest(fault("too_large", "The JSON nests deeper than 64 levels."));
    for (const auto& each : value) check_encodable(each, depth + 1);
}

/// The daemon keeps a number such as 1e999, which the JSON library refuses. One of those in a page would stop a
/// follower or a worker for good, so it is read as the largest double.
std::string with_finite_numbers(std::string_view text) {
    std::string finite;
    for (std::size_t start = 0, end = 0; start < text.size(); start = end) {
        end = start + 1;
        if (text[start] == '"') {
            while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2U : 1U;
            ++end;
        } else if (text[start] >= '0' && text[start] <= '9') {
            end = text.find_first_not_of("0123456789.eE+-", start);
            if (Json::parse(text.substr(start, end - start), nullptr, false).is_discarded()) {
                finite += "1.7976931348623157e308";
                continue;
            }
        }
        finite.append(text, start, end - start);
    }
    return finite;
}

const Json* member_of(const Json& object, const char* name) {
    const auto found = object.find(name);
    return found == object.end() ? nullptr : &*found;
}

}  // namespace

std::string encode(const Json& value) {
    check_encodable(value, 1);
    try {
        return value.dump();
    } catch (const Json::type_error& error) {
        throw BadRequest(fault("bad_json", std::string("A string is not UTF-8. ") + error.what()));
    }
}

std::optional<Json> decode(std::string_view text) {
    try {
        return std::make_optional(Json::parse(text));
    } catch (const Json::exception& error) {
        if (error.id != number_overflow) return std::nullopt;
    }
    auto value = Json::parse(with_finite_numbers(text), nullptr, false);
    return value.is_discarded() ? std::nullopt : std::make_optional(std::move(value));
}

std::string quoted_text(const std::string& text) {
    constexpr std::size_t longest = 2000;
    // Every report quotes its token, and the JSON library is slow to start writing.
    const auto is_plain = [](char each) { return each >= ' ' && each <= '~' && each != '"' && each != '\\'; };
    if (text.size() <= longest && std::all_of(text.begin(), text.end(), is_plain)) return '"' + text + '"';
    return Json(text.substr(0, longest)).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string text_in(const Json& object, const char* name) {
    const Json* member = member_of(object, name);
    return member != nullptr && member->is_string() ? member->get_ref<const std::string&>() : "";
}

bool flag_in(const Json& object, const char* name) {
    const Json* member = member_of(object, name);
    return member != nullptr && member->is_boolean() && member->get<bool>();
}

Seq number_in(const Json& object, const char* name) {
    const Json* member = member_of(object, name);
    return member != nullptr && member->is_number_integer() ? member->get<Seq>() : 0;
}

Json take(Json& object, const char* name) {
    const auto found = object.find(name);
    if (found == object.end()) return nullptr;
    Json member = std::move(*found);
    object.erase(found);
    return member;
}

std::string format_time(Time time) {
    const auto micros = std::chrono::floor<std::chrono::microseconds>(time.time_since_epoch());
    const auto whole = std::chrono::floor<std::chrono::seconds>(micros);
    const std::time_t since_epoch = whole.count();
    std::tm parts{};
    gmtime_r(&since_epoch, &parts);
    std::array<char, 32> text{};
    const auto length = std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%S.", &parts);
    return std::string(text.data(), length) + std::to_string((micros - whole).count() + 1'000'000).substr(1) + "Z";
}

Time parse_time(const std::string& text) {
    std::tm parts{};
    const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
    if (rest == nullptr) throw Error(fault("bad_reply", quoted_text(text) + " is not a time."));
    const std::chrono::seconds whole(timegm(&parts));
    const auto range = std::chrono::floor<std::chrono::seconds>(Time::duration::max());
    if (whole >= range) return Time::max();
    if (whole <= -range) return Time::min();
    std::string digits = rest;
    digits = digits.rfind('.', 0) == 0 ? digits.substr(1, digits.find_first_not_of("0123456789", 1) - 1) : "";
    digits.resize(6, '0');
    return Time(whole + std::chrono::microseconds(std::stol(digits)));
}

Seconds seconds_of(Duration duration) { return std::chrono::duration<Seconds>(duration).count(); }

}  // namespace busbar::detail
