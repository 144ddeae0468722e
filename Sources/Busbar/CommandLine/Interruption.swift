import BusbarJSON
import Glibc
import Synchronization

/// Ends a subcommand at SIGINT and SIGTERM, after its last words. A container's first process needs the handler in any
/// case, since the kernel drops the signals that it has none for.
enum Interruption {
    /// The address of a C string that is never freed, or 0.
    private static let lastWords = Atomic(0)

    static func install() {
        // A handler may not be the first to touch this, since that would initialise it.
        lastWords.store(0, ordering: .relaxed)
        for number in [SIGINT, SIGTERM] {
            signal(number) { number in
                if let text = UnsafePointer<CChar>(bitPattern: Interruption.lastWords.load(ordering: .acquiring)) {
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
    }

    static func say(_ line: String) {
        lastWords.store(Int(bitPattern: strdup(line.printable + "\n")), ordering: .releasing)
    }
}
