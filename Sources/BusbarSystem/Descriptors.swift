import Glibc

/// A new stream socket that does not block, or -1.
package func openStreamSocket(family: Int32) -> Int32 {
    socket(family, Int32(SOCK_STREAM.rawValue | SOCK_CLOEXEC.rawValue | SOCK_NONBLOCK.rawValue), 0)
}

/// Raises the soft limit on open files to the hard one, and returns it.
@discardableResult
package func raiseDescriptorLimit() -> Int {
    let resource = __rlimit_resource_t(RLIMIT_NOFILE.rawValue)
    var limit = rlimit()
    getrlimit(resource, &limit)
    limit.rlim_cur = limit.rlim_max
    setrlimit(resource, &limit)
    return Int(clamping: limit.rlim_cur)
}

/// Opens /dev/null in the place of each standard descriptor that is closed. Otherwise the next file to be opened would
/// get its number, and with it all that is printed. It is opened the wrong way round, so that using it still fails.
package func fillStandardDescriptors() {
    for descriptor in Int32(0)...2 where fcntl(descriptor, F_GETFD) == -1 {
        _ = open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY)
    }
}

/// Ends a connection in both directions. Whoever owns the descriptor sees that, and closes it.
package func breakConnection(_ descriptor: Int32) { shutdown(descriptor, Int32(SHUT_RDWR)) }
