import BusbarJSON
import Glibc
import Synchronization

/// Ends a subcommand at SIGINT and SIGTERM, after its last words. A container's first process needs the handler in any
/// case, since the kernel drops the signals that it has none for.
enum Interruption {
    /// The address of a C string that is never freed, or 0.
    private static let lastWords = Atomic(0)

    /// The signal that has come while the subcommand winds down by itself: 0 for none yet, and -1 if it does not.
    private static let deferred = Atomic<Int32>(-1)

    static func install() {
        // A handler may not be the first to touch these, since that would initialise them.
        lastWords.store(0, ordering: .relaxed)
        deferred.store(-1, ordering: .relaxed)
        for number in [SIGINT, SIGTERM] {
            signal(number) { number in
                guard !Interruption.deferred.compareExchange(expected: 0, desired: number, ordering: .relaxed).exchanged
                else { return }
                Interruption.die(of: number)
            }
        }
    }

    static func say(_ line: String) {
        lastWords.store(Int(bitPattern: strdup(line.printable + "\n")), ordering: .releasing)
    }

    /// Has the first signal only set `isPending`.
    static func hold() { deferred.store(0, ordering: .relaxed) }

    static var isPending: Bool { deferred.load(ordering: .relaxed) > 0 }

    /// Ends the program, if a signal has been held.
    static func release() {
        if case let number = deferred.exchange(-1, ordering: .relaxed), number > 0 { die(of: number) }
    }

    private static func die(of number: Int32) {
        if let text = UnsafePointer<CChar>(bitPattern: lastWords.load(ordering: .acquiring)) {
            _ = write(STDERR_FILENO, text, strlen(text))
        }
        // A shell tells an interrupted program by its death from the signal, which a first process is spared.
        signal(number, SIG_DFL)
        var blocked = sigset_t()
        sigemptyset(&blocked)
        pthread_sigmask(SIG_SETMASK, &blocked, nil)
        raise(number)
        _exit(128 + number)
    }
}
