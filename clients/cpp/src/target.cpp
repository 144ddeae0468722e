#include "target.hpp"

#include <unistd.h>
#include <zmq.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <system_error>

namespace busbar::detail {
namespace {

constexpr std::size_t key_length = 40;
constexpr std::size_t scheme_length = 6;

std::string environment(const char* name) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): only setting a variable is unsafe.
    return value == nullptr ? "" : value;
}

std::string default_endpoints() {
    if (auto named = environment("BUSBAR_CONNECT"); !named.empty()) return named;
    return access("/run/busbar/commands", F_OK) == 0 ? "ipc:///run/busbar/commands" : "tcp://127.0.0.1:7450";
}

std::string trimmed(const std::string& text) {
    const auto first = text.find_first_not_of(" \t\r\n");
    return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

bool is_key(const std::string& text) {
    const auto is_printable = [](char each) { return each > ' ' && each <= '~'; };
    std::array<std::uint8_t, 32> bytes{};
    return text.size() == key_length && std::all_of(text.begin(), text.end(), is_printable) &&
           zmq_z85_decode(bytes.data(), text.c_str()) != nullptr;
}

/// Reads what `busbar keygen` writes, or a ZeroMQ certificate. A systemd credential of that name comes first.
std::string read_secret(std::string path) {
    if (const auto folder = environment("CREDENTIALS_DIRECTORY"); !folder.empty()) {
        const auto credential = folder + "/" + path.substr(path.rfind('/') + 1);
        if (access(credential.c_str(), F_OK) == 0) path = credential;
    }
    std::ifstream file(path);
    if (!file) throw std::invalid_argument(path + " cannot be read: " + std::generic_category().message(errno) + ".");
    for (std::string line; std::getline(file, line);) {
        if (line.rfind("\xEF\xBB\xBF", 0) == 0) line.erase(0, 3);
        line = trimmed(line);
        if (const auto quote = line.find('"'); line.rfind("secret-key", 0) == 0 && quote != std::string::npos) {
            line = line.substr(quote + 1, key_length);
        }
        if (is_key(line)) return line;
    }
    throw std::invalid_argument(path + " holds no CURVE secret key. Make one with `busbar keygen`.");
}

std::optional<Curve> find_curve(const std::string& server_key, const std::string& secret_key_file) {
    if (server_key.empty() && secret_key_file.empty()) return std::nullopt;
    if (server_key.empty() || secret_key_file.empty()) {
        throw std::invalid_argument("CURVE needs both the server's key and a secret key file.");
    }
    if (!is_key(server_key)) {
        throw std::invalid_argument("The server's key must be 40 characters of Z85, as `busbar keygen` prints.");
    }
    const auto secret = read_secret(secret_key_file);
    std::array<char, key_length + 1> public_key{};
    if (zmq_curve_public(public_key.data(), secret.c_str()) != 0) {
        throw std::invalid_argument("This libzmq was built without CURVE.");
    }
    return Curve{server_key, public_key.data(), secret};
}

}  // namespace

Target::Target(std::vector<std::string> lists, const std::string& server_key, const std::string& secret_key_file)
    : curve_(find_curve(server_key, secret_key_file)) {
    if (lists.empty()) lists.push_back(default_endpoints());
    for (const auto& list : lists) {
        std::istringstream parts(list);
        for (std::string part; std::getline(parts, part, ',');) {
            part = trimmed(part);
            if (part.empty() || std::find(endpoints_.begin(), endpoints_.end(), part) != endpoints_.end()) continue;
            if (!is_endpoint(part)) {
                throw std::invalid_argument("\"" + part +
                                            "\" is not an endpoint. Write tcp://HOST:PORT or ipc://PATH.");
            }
            endpoints_.push_back(part);
        }
    }
    if (endpoints_.empty()) throw std::invalid_argument("At least one endpoint is needed.");
}

const Curve* Target::curve_for(const std::string& endpoint) const {
    return curve_ && !is_ipc(endpoint) ? &*curve_ : nullptr;
}

bool is_endpoint(const std::string& text) {
    if (is_ipc(text)) return text.size() > scheme_length;
    const auto colon = text.rfind(':');
    if (text.rfind("tcp://", 0) != 0 || colon <= scheme_length) return false;
    const auto port = text.substr(colon + 1);
    return text.find_first_of(" \t\r\n*/", scheme_length) == std::string::npos && !port.empty() && port.size() <= 5 &&
           port.find_first_not_of("0123456789") == std::string::npos && std::stoi(port) <= UINT16_MAX;
}

bool is_ipc(const std::string& endpoint) { return endpoint.rfind("ipc://", 0) == 0; }

}  // namespace busbar::detail
