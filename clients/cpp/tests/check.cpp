#include "check.hpp"

#include <iostream>

static std::map<std::string, void (*)(busbar::Client&)>& checks() {
    static std::map<std::string, void (*)(busbar::Client&)> all;
    return all;
}

bool add(const char* name, void (*check)(busbar::Client&)) { return checks().emplace(name, check).second; }

void expect(bool holds, const std::string& what, const char* file, int line) {
    if (holds) return;
    std::cerr << file << ':' << line << ": expected " << what << '\n';
    std::_Exit(1);
}

void expect_equal(const Json& value, const Json& expected, const char* file, int line) {
    expect(value == expected, expected.dump() + ", but got " + value.dump(), file, line);
}

void wait_until(const std::function<bool()>& condition) {
    for (int tries = 0; !condition(); ++tries) {
        EXPECT(tries < 4000);
        std::this_thread::sleep_for(5ms);
    }
}

Json have(const std::string& action) {
    std::cout << action << std::endl;
    std::string answer;
    std::getline(std::cin, answer);
    return Json::parse(answer);
}

busbar::SendOptions with_id(const std::string& id) { return {id}; }

Json amount(int number) { return {{"amount", number}}; }

Json total(busbar::Client& bus, const std::string& key) { return bus.get("counter", key).state["value"]; }

void Notes::add(const Json& note) {
    const std::lock_guard lock(mutex_);
    notes_.push_back(note);
}

Json Notes::all() const {
    const std::lock_guard lock(mutex_);
    return notes_;
}

bool Notes::mention(const std::string& text) const { return all().dump().find(text) != std::string::npos; }

busbar::Client logging_to(Notes& notes) {
    busbar::ClientOptions options;
    options.log = [&notes](busbar::LogLevel, const std::string& line) { notes.add(line); };
    return busbar::Client(options);
}

int main(int, char** arguments) {
    busbar::Client bus;
    checks().at(arguments[1])(bus);
}
