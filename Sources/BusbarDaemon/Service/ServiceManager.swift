import BusbarJSON
import BusbarSystem
import CBusbarSystemd
import Glibc

/// Speaks to systemd. Without it, nothing here has any effect.
struct ServiceManager {
    /// How often the watchdog wants to hear from us, with a margin; `nil` if there is none.
    let watchdogInterval: Duration?
    private var lastStatus = ""
    private var nextExtension = Deadline(after: .seconds(1))

    /// `sd_notify` blocks while the manager's queue is full.
    private let notifier: BackgroundWriter?

    init() throws(SystemError) {
        notifier =
            environmentVariable("NOTIFY_SOCKET") == nil
            ? nil : try BackgroundWriter(name: "notify", limit: 1 << 20) { sd_notify(0, $0) }
        var microseconds: UInt64 = 0
        watchdogInterval = sd_watchdog_enabled(0, &microseconds) > 0 ? .microseconds(microseconds / 4) : nil
    }

    func ready() { _ = notifier?.post("READY=1") }

    func stopping() { _ = notifier?.post("STOPPING=1") }

    func feedWatchdog() {
        if notifier?.isIdle == true { notifier?.post("WATCHDOG=1") }
    }

    func flush() { notifier?.flush() }

    mutating func status(_ text: String) {
        guard text != lastStatus else { return }
        lastStatus = text
        notifier?.post("STATUS=\(text.printable)")
    }

    /// Says that recovery has got further, and so deserves more time.
    mutating func recoveryProgressed() {
        guard nextExtension.hasPassed else { return }
        nextExtension = Deadline(after: min(watchdogInterval ?? .seconds(1), .seconds(1)))
        notifier?.post("EXTEND_TIMEOUT_USEC=30000000\nWATCHDOG=1")
    }

    /// The listening sockets that were passed, by name.
    static func activatedSockets() throws(Exit) -> [String: [Listener]] {
        var names: UnsafeMutablePointer<UnsafeMutablePointer<CChar>?>?
        let count = sd_listen_fds_with_names(1, &names)
        defer { free(names) }
        guard count >= 0 else {
            throw Exit(.configuration, SystemError("take the sockets that LISTEN_FDS names", code: -count).description)
        }
        var sockets: [String: [Listener]] = [:]
        for index in 0..<count {
            let name = names?[Int(index)].map { String(cString: $0) } ?? ""
            free(names?[Int(index)])
            let descriptor = SD_LISTEN_FDS_START + index
            guard ["commands", "changes"].contains(name), isListeningStream(descriptor),
                let endpoint = endpoint(of: descriptor)
            else {
                throw Exit(
                    .configuration,
                    "The passed socket \(name.quoted) must be a listening stream with the FileDescriptorName "
                        + "commands or changes."
                )
            }
            // libzmq accepts only when told that it can, but a peer that has left by then would block it.
            _ = fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK)
            sockets[name, default: []].append(Listener(endpoint: endpoint, descriptor: descriptor))
        }
        return sockets
    }

    private static func isListeningStream(_ descriptor: Int32) -> Bool {
        // Importing libsystemd's header hides SOCK_STREAM, which is 1.
        sd_is_socket(descriptor, AF_UNSPEC, 1, 1) > 0
    }

    private static func endpoint(of descriptor: Int32) -> Endpoint? {
        var storage = sockaddr_storage()
        return withUnsafeMutableBytes(of: &storage) { memory in
            let address = memory.baseAddress!.assumingMemoryBound(to: sockaddr.self)
            var length = socklen_t(memory.count)
            guard getsockname(descriptor, address, &length) == 0 else { return nil }
            func text(_ bytes: some Collection<UInt8>) -> String {
                String(decoding: bytes.prefix { $0 != 0 }, as: UTF8.self)
            }
            guard address.pointee.sa_family != AF_UNIX else {
                return Endpoint(.ipc(path: memory[2] == 0 ? "@" + text(memory[3...]) : text(memory[2...])))
            }
            var (host, port) = ([UInt8](repeating: 0, count: 64), [UInt8](repeating: 0, count: 8))
            guard getnameinfo(address, length, &host, 64, &port, 8, NI_NUMERICHOST | NI_NUMERICSERV) == 0 else {
                return nil
            }
            return Endpoint(
                .tcp(host: address.pointee.sa_family == AF_INET6 ? "[\(text(host))]" : text(host), port: text(port)))
        }
    }
}
