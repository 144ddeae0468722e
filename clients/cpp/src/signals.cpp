#include "busbar/signals.hpp"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <utility>

#include "system.hpp"

namespace busbar {

class StopOnSignal::Watch {
public:
    explicit Watch(std::function<void()> stop)
        : arrivals_(signalfd(-1, &signals_, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd"),
          thread_(detail::start_thread([this, stop = std::move(stop)] { watch(stop); })) {
        pthread_sigmask(SIG_BLOCK, &signals_, &mask_before_);
    }

    ~Watch() {
        ending_.set();
        thread_.join();
        pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr);
    }

    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    Watch(Watch&&) = delete;
    Watch& operator=(Watch&&) = delete;

private:
    static sigset_t stop_signals() {
        sigset_t signals;
        sigemptyset(&signals);
        sigaddset(&signals, SIGTERM);
        sigaddset(&signals, SIGINT);
        return signals;
    }

    void watch(const std::function<void()>& stop) const {
        std::array<pollfd, 2> watched{{{ending_.descriptor(), POLLIN, 0}, {arrivals_.number(), POLLIN, 0}}};
        while (watched[0].revents == 0) {
            signalfd_siginfo arrival{};
            if (poll(watched.data(), watched.size(), -1) > 0 && read(watched[1].fd, &arrival, sizeof arrival) > 0) {
                stop();
                // The next signal comes to this thread, and has its usual effect.
                watched[1].fd = -1;
                pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
            }
        }
    }

    sigset_t signals_ = stop_signals();
    sigset_t mask_before_{};
    detail::Descriptor arrivals_;
    detail::Wakeup ending_;
    std::thread thread_;
};

std::shared_ptr<StopOnSignal::Watch> StopOnSignal::start(std::function<void()> stop) {
    return std::make_shared<Watch>(std::move(stop));
}

}  // namespace busbar
