// Stopping cleanly on SIGTERM and SIGINT.
#pragma once

#include <functional>
#include <memory>

namespace busbar {

/// While it lives, the first SIGTERM or SIGINT stops a worker, member or follower. A second one ends the process.
///
/// It installs no handler. It blocks the two signals in this thread, which must also destroy it, and in the threads
/// and processes that are started from here. So make it before any thread of your own.
class StopOnSignal {
public:
    template <class Stoppable>
    explicit StopOnSignal(Stoppable& stoppable) : watch_(start([&stoppable] { stoppable.stop(); })) {}
    ~StopOnSignal() = default;
    StopOnSignal(const StopOnSignal&) = delete;
    StopOnSignal& operator=(const StopOnSignal&) = delete;
    StopOnSignal(StopOnSignal&&) = delete;
    StopOnSignal& operator=(StopOnSignal&&) = delete;

private:
    class Watch;
    static std::shared_ptr<Watch> start(std::function<void()> stop);
    std::shared_ptr<Watch> watch_;
};

}  // namespace busbar
