import BusbarSystem
import CBusbarLinux
import Glibc
import Synchronization

/// Turns signals into requests that the daemon's loop picks up.
enum Signals {
    private static let stop = Atomic(false)
    private static let reload = Atomic(false)
    private static let doorbell = Atomic<Int32>(-1)

    /// After this long the process ends, whatever it is waiting for. Nothing that was acknowledged can be lost by that.
    private static let stopSeconds: UInt32 = 4

    static func install(ringing bell: Doorbell) {
        // A handler may not be the first to touch these, since that would initialise them.
        stop.store(false, ordering: .relaxed)
        reload.store(false, ordering: .relaxed)
        doorbell.store(bell.descriptor, ordering: .relaxed)
        for number in [SIGTERM, SIGINT, SIGHUP] {
            signal(number) { number in
                let saved = errno
                if number == SIGHUP {
                    Signals.reload.store(true, ordering: .relaxed)
                } else if !Signals.stop.exchange(true, ordering: .relaxed) {
                    alarm(Signals.stopSeconds)
                }
                eventfd_write(Signals.doorbell.load(ordering: .relaxed), 1)
                errno = saved
            }
        }
        signal(SIGALRM) { _ in _exit(0) }
        signal(SIGPIPE, SIG_IGN)
        signal(SIGXFSZ, SIG_IGN)
        // Swift's backtracer would survive the watchdog's signal.
        signal(SIGABRT, SIG_DFL)
        // A parent's blocked signals are inherited, and would make the daemon deaf to a stop.
        var none = sigset_t()
        sigemptyset(&none)
        pthread_sigmask(SIG_SETMASK, &none, nil)
    }

    static var isStopWanted: Bool { stop.load(ordering: .relaxed) }

    static func takeReloadRequest() -> Bool { reload.exchange(false, ordering: .relaxed) }
}
