import BusbarJSON
import Glibc

/// What Linux tells of a process.
package struct ProcessUsage {
    package let residentBytes: Int64
    package let peakResidentBytes: Int64
    package let cpuSeconds: Double
    package let descriptors: Int

    package init?(of process: pid_t = getpid()) {
        func read(_ name: String) -> String? {
            try? File(reading: "/proc/\(process)/\(name)").readAll(limit: 1 << 16).string
        }
        guard let status = read("status")?.split(separator: "\n"),
            let stat = read("stat")?.split(separator: ")").last?.split(separator: " "),
            stat.count > 12
        else { return nil }
        func bytes(_ field: String) -> Int64 {
            (status.first { $0.hasPrefix(field) }.flatMap { Int64($0.filter(\.isNumber)) } ?? 0) * 1024
        }
        (residentBytes, peakResidentBytes) = (bytes("VmRSS:"), bytes("VmHWM:"))
        cpuSeconds = ((Double(stat[11]) ?? 0) + (Double(stat[12]) ?? 0)) / Double(sysconf(Int32(_SC_CLK_TCK)))
        descriptors = Path.entries(of: "/proc/\(process)/fd").count
    }
}

/// A new stream socket that does not block, or -1.
package func openStreamSocket(family: Int32) -> Int32 {
    socket(family, Int32(SOCK_STREAM.rawValue | SOCK_CLOEXEC.rawValue | SOCK_NONBLOCK.rawValue), 0)
}

/// Raises the soft limit on open files to the hard one, and returns it. libzmq aborts an ipc listener that runs out.
@discardableResult
package func raiseDescriptorLimit() -> Int {
    let resource = __rlimit_resource_t(RLIMIT_NOFILE.rawValue)
    var limit = rlimit()
    getrlimit(resource, &limit)
    limit.rlim_cur = limit.rlim_max
    setrlimit(resource, &limit)
    return Int(clamping: limit.rlim_cur)
}

/// Starts a program with its output appended to a file.
package func spawn(_ program: String, _ arguments: [String], log: String) throws(SystemError) -> pid_t {
    var actions = posix_spawn_file_actions_t()
    posix_spawn_file_actions_init(&actions)
    defer { posix_spawn_file_actions_destroy(&actions) }
    posix_spawn_file_actions_addopen(&actions, 1, log, O_WRONLY | O_CREAT | O_APPEND, 0o600)
    posix_spawn_file_actions_adddup2(&actions, 1, 2)
    let words = arguments.map { strdup($0) }
    defer { for word in words { free(word) } }
    var process: pid_t = 0
    let code = posix_spawn(&process, program, &actions, nil, words + [nil], environ)
    guard code == 0 else { throw SystemError("start \(program)", code: code) }
    return process
}
