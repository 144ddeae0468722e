#include "encoding.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <limits>

#include "fault.hpp"

namespace busbar::detail {
namespace {

constexpr int nesting_limit = 64;
constexpr int number_overflow = 406;
constexpr std::size_t double_digits = std::numeric_limits<double>::max_digits10;

void check_encodable(const Json& value, int depth) {
    // The JSON library would write null for it.
    if (value.is_number_float() && !std::isfinite(value.get<double>())) {
        throw BadRequest(fault("bad_json", "JSON has no NaN and no infinity."));
    }
    if (!value.is_structured()) return;
    if (depth > nesting_limit) throw BadRequest(fault("too_large", "The JSON nests deeper than 64 levels."));
    for (const auto& each : value) check_encodable(each, depth + 1);
}

/// The next number of a JSON text, without its sign. It is empty at the end.
std::string_view next_number(std::string_view text) {
    std::size_t start = 0;
    for (bool is_quoted = false; start < text.size(); ++start) {
        if (!is_quoted && text[start] >= '0' && text[start] <= '9') break;
        if (text[start] == '"') is_quoted = !is_quoted;
        if (text[start] == '\\') ++start;
    }
    text.remove_prefix(std::min(start, text.size()));
    return text.substr(0, text.find_first_not_of("0123456789.eE+-"));
}

std::size_t offset_of(std::string_view part, std::string_view text) {
    return static_cast<std::size_t>(part.data() - text.data());
}

/// The daemon keeps a number such as 1e999, which the JSON library refuses. One of those in a page would stop a
/// follower or a worker for good, so it is read as the largest double.
std::string with_finite_numbers(std::string_view text) {
    std::string finite;
    while (!text.empty()) {
        const auto number = next_number(text);
        const bool is_too_large = !number.empty() && Json::parse(number, nullptr, false).is_discarded();
        finite.append(text.substr(0, offset_of(number, text))).append(is_too_large ? "1.7976931348623157e308" : number);
        text.remove_prefix(offset_of(number, text) + number.size());
    }
    return finite;
}

bool is_rounded(std::string_view number) {
    const auto mantissa = number.substr(0, number.find_first_of("eE"));
    if (mantissa.size() == number.size() && number.size() <= double_digits) return false;
    const auto first = mantissa.find_first_of("123456789");
    if (first == std::string_view::npos) return false;
    const auto value = Json::parse(number, nullptr, false);
    if (value.is_number_integer()) return false;
    if (value.is_discarded() || value == 0 || number.find_first_of(".eE") == std::string_view::npos) return true;
    const auto digits = mantissa.substr(first, mantissa.find_last_of("123456789") + 1 - first);
    return digits.size() - (digits.find('.') == std::string_view::npos ? 0 : 1) > double_digits;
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

std::string_view first_rounded_number(std::string_view text) {
    while (!text.empty()) {
        auto number = next_number(text);
        const auto start = offset_of(number, text);
        if (start > 0 && text[start - 1] == '-') number = text.substr(start - 1, number.size() + 1);
        if (is_rounded(number)) return number;
        text.remove_prefix(offset_of(number, text) + number.size());
    }
    return {};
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
