#include "system.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>
#include <system_error>
#include <utility>

namespace busbar::detail {

Seconds now() {
    timespec time{};
    clock_gettime(CLOCK_BOOTTIME, &time);
    return static_cast<Seconds>(time.tv_sec) + static_cast<Seconds>(time.tv_nsec) / 1e9;
}

std::thread start_thread(std::function<void()> body) {
    // A thread inherits its mask. Setting it from within would leave a moment in which a signal could land there.
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    try {
        std::thread thread(std::move(body));
        pthread_sigmask(SIG_SETMASK, &before, nullptr);
        return thread;
    } catch (...) {
        pthread_sigmask(SIG_SETMASK, &before, nullptr);
        throw;
    }
}

Descriptor::Descriptor(int number, const char* origin) : number_(number) {
    if (number < 0) throw std::system_error(errno, std::generic_category(), origin);
}

Descriptor::~Descriptor() { ::close(number_); }

Wakeup::Wakeup() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd") {}

void Wakeup::set() const noexcept { eventfd_write(descriptor(), 1); }

void Wakeup::clear() const noexcept {
    eventfd_t count = 0;
    eventfd_read(descriptor(), &count);
}

}  // namespace busbar::detail
