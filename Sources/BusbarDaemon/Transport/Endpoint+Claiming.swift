import BusbarSystem
import Glibc

extension Endpoint {
    /// Binding deletes whatever is at the path, be it a live socket or someone's file. So this refuses
    /// those, and returns the lock to hold while an ipc path is bound.
    package func claim() throws -> File? {
        guard case .ipc(let path) = address, !path.hasPrefix("@") else { return nil }
        guard [nil, .socket].contains(Path.kind(of: path)) else {
            throw Exit(.failure, "\(path) exists and is not a socket, so it is left alone.")
        }
        guard let lock = try File.lock(path + ".lock"), !Self.isLive(path) else {
            throw Exit(.failure, "The endpoint ipc://\(path) is in use.")
        }
        return lock
    }

    private static func isLive(_ path: String) -> Bool {
        let probe = openStreamSocket(family: AF_UNIX)
        defer { close(probe) }
        var address = sockaddr_un()
        address.sun_family = sa_family_t(AF_UNIX)
        withUnsafeMutableBytes(of: &address.sun_path) { $0.copyBytes(from: path.utf8) }
        let status = withUnsafeBytes(of: &address) {
            connect(probe, $0.baseAddress?.assumingMemoryBound(to: sockaddr.self), socklen_t($0.count))
        }
        return status == 0 || errno != ECONNREFUSED && errno != ENOENT
    }
}
