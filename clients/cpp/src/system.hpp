// The little that the library needs of Linux.
#pragma once

#include <functional>
#include <limits>
#include <thread>

namespace busbar::detail {

/// A duration, or a moment on the clock of `now`.
using Seconds = double;
constexpr Seconds never = std::numeric_limits<Seconds>::infinity();

/// Reads a clock that is never stepped, and that goes on while the machine is suspended.
Seconds now();

/// Starts a thread that takes no signals, so that they stay the program's.
std::thread start_thread(std::function<void()> body);

/// Owns a file descriptor.
class Descriptor {
public:
    /// Takes what the system call `origin` has returned, and throws `std::system_error` if that failed.
    Descriptor(int number, const char* origin);
    ~Descriptor();
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    Descriptor(Descriptor&&) = delete;
    Descriptor& operator=(Descriptor&&) = delete;

    [[nodiscard]] int number() const { return number_; }

private:
    int number_;
};

/// A descriptor that another thread can make readable.
class Wakeup {
public:
    Wakeup();
    [[nodiscard]] int descriptor() const { return event_.number(); }
    void set() const noexcept;
    void clear() const noexcept;

private:
    Descriptor event_;
};

}  // namespace busbar::detail
