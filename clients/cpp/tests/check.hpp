// A small frame for checks. Each runs in a process of its own, with a daemon that pytest has started.
#pragma once

#include <busbar/busbar.hpp>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

using namespace std::chrono_literals;
using busbar::Json;

/// Defines a check, whose `bus` is a client of the daemon.
#define CHECK_THAT(name)                             \
    static void name(busbar::Client&);               \
    static const bool has_##name = add(#name, name); \
    static void name([[maybe_unused]] busbar::Client& bus)

#define EXPECT(...) expect((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define EXPECT_JSON(value, text) expect_equal(Json(value), Json::parse(text), __FILE__, __LINE__)
#define EXPECT_EQUAL(value, ...) expect_equal(Json(value), Json(__VA_ARGS__), __FILE__, __LINE__)
/// Gives the exception, which must be of that type and say that text.
#define THROWN(Type, text, ...) thrown<Type>([&] { __VA_ARGS__; }, text, __FILE__, __LINE__)

bool add(const char* name, void (*check)(busbar::Client&));
/// A failure ends the process.
void expect(bool holds, const std::string& what, const char* file, int line);
void expect_equal(const Json& value, const Json& expected, const char* file, int line);
void wait_until(const std::function<bool()>& condition);
/// Has pytest do something, such as `crash` or `up`, and gives its answer.
Json have(const std::string& action);
busbar::SendOptions with_id(const std::string& id);
Json amount(int number);
/// A counter's value.
Json total(busbar::Client& bus, const std::string& key);

template <class Type>
Type thrown(const std::function<void()>& action, const std::string& text, const char* file, int line) {
    try {
        action();
    } catch (const Type& error) {
        expect(std::string(error.what()).find(text) != std::string::npos, text + " in " + error.what(), file, line);
        return error;
    }
    expect(false, "an exception", file, line);
    std::abort();
}

/// Runs a worker or a member on another thread for as long as it lives.
class Running {
public:
    template <class Runner, class... Arguments>
    Running(Runner& runner, const busbar::Client& bus, Arguments... arguments)
        : stop_([&runner] { runner.stop(); }),
          thread_([&runner, &bus, arguments...] { runner.run(bus, arguments...); }) {}
    ~Running() {
        stop_();
        thread_.join();
    }

private:
    std::function<void()> stop_;
    std::thread thread_;
};

/// A list that threads share.
class Notes {
public:
    void add(const Json& note);
    Json all() const;
    /// Whether the JSON of any note has that text.
    bool mention(const std::string& text) const;

private:
    mutable std::mutex mutex_;
    Json notes_ = Json::array();
};

/// A client that logs to the notes.
busbar::Client logging_to(Notes& notes);
