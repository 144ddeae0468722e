import BusbarProtocol
import BusbarSystem
import BusbarZeroMQ
import Glibc

/// Makes the sockets that the daemon binds, each behind the gatekeeper, and under CURVE on tcp if there is a key.
final class Binder {
    private let context: Context
    private let secretKey: CurveKey?
    /// Held for as long as the daemon runs.
    private var locks: [File] = []

    init(context: Context, secretKey: CurveKey?) {
        self.context = context
        self.secretKey = secretKey
    }

    func socket(_ kind: Socket.Kind, door: Gatekeeper.Door) throws(ZeroMQError) -> Socket {
        let socket = try Socket(kind, in: context)
        // Without CURVE, libzmq asks the gatekeeper only if there is a domain. Enforcing it also turns away old
        // protocol versions, under which stray text would pass for a message.
        try socket.set(.zapDomain, bytes: .init(door.rawValue))
        try socket.set(.zapEnforceDomain, 1)
        try socket.set(.maxMessageSize, Limit.frameBytes + (secretKey == nil ? 0 : 33))
        try socket.set(.backlog, 4096)
        return socket
    }

    /// Binds to each listener, and returns the endpoints with wildcards filled in.
    @discardableResult
    func bind(_ socket: Socket, to listeners: [Listener]) throws -> [String] {
        try listeners.map { listener in
            // A listener keeps the options that the socket has at the moment of binding.
            if let secretKey, listener.endpoint.isTCP { try socket.set(.curveSecretKey, bytes: .init(secretKey.text)) }
            if secretKey != nil { try socket.set(.curveServer, listener.endpoint.isTCP ? 1 : 0) }
            try socket.set(.useDescriptor, Int(listener.descriptor ?? -1))
            if case .ipc(let path) = listener.endpoint.address, listener.descriptor == nil, !path.hasPrefix("@") {
                try claim(path)
            }
            return try socket.bind(listener.endpoint.text)
        }
    }

    /// Binding deletes whatever is at the path, be it a live socket or someone's file.
    private func claim(_ path: String) throws {
        guard [nil, .socket].contains(Path.kind(of: path)) else {
            throw Exit(.failure, "\(path) exists and is not a socket, so it is left alone.")
        }
        guard let lock = try File.lock(path + ".lock"), !Self.isLive(path) else {
            throw Exit(.failure, "The endpoint ipc://\(path) is in use.")
        }
        locks.append(lock)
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

/// An endpoint to bind, or one that the service manager has bound already.
struct Listener {
    let endpoint: Endpoint
    var descriptor: Int32?
}
