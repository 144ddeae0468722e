import BusbarJSON
import Glibc

/// What Linux tells of a process.
package struct ProcessUsage {
    package let residentBytes: Int64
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
        residentBytes = (status.first { $0.hasPrefix("VmRSS:") }.flatMap { Int64($0.filter(\.isNumber)) } ?? 0) * 1024
        cpuSeconds = ((Double(stat[11]) ?? 0) + (Double(stat[12]) ?? 0)) / Double(sysconf(Int32(_SC_CLK_TCK)))
        descriptors = Path.entries(of: "/proc/\(process)/fd").count
    }
}

/// The machine's name and this process's number, such as `oven-2/4711`.
package let processLabel: String = {
    var name = [UInt8](repeating: 0, count: 128)
    gethostname(&name, name.count - 1)
    return "\(String(decoding: name.prefix { $0 >= 0x20 && $0 < 0x7F }, as: UTF8.self))/\(getpid())"
}()
