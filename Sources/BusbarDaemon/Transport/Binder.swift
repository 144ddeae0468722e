import BusbarProtocol
import BusbarSystem
import BusbarZeroMQ
import Glibc

/// A socket with all that protects the daemon from its peers.
struct GuardedSocket {
    let socket: Socket
    let peers: PeerGuard
    /// Set if the socket binds. Declared after the socket, so that it closes after it.
    let zap: ZAPHandler?
}

/// Makes the daemon's sockets. Those that bind are behind a ZAP handler, and under CURVE on tcp if there is a key.
final class Binder {
    private let secretKey: CurveKey?
    private let log: Log
    private let doorbell: Doorbell
    private let descriptorLimit: Int
    /// Held for as long as the daemon runs.
    private var locks: [File] = []

    init(secretKey: CurveKey?, log: Log, doorbell: Doorbell, descriptorLimit: Int) {
        self.secretKey = secretKey
        self.log = log
        self.doorbell = doorbell
        self.descriptorLimit = descriptorLimit
    }

    /// A socket without a domain is one that connects.
    func socket(_ kind: Socket.Kind, in domain: ZAPDomain?) throws(ZeroMQError) -> GuardedSocket {
        let peers = PeerGuard.make(
            ringing: doorbell, descriptorLimit: descriptorLimit, isPrivileged: domain == .control)
        let context = try Context(threadNumber: peers.number)
        let socket = try Socket(kind, in: context)
        // The guard bounds what libzmq takes in.
        try socket.set(.receiveHighWaterMark, 0)
        guard let domain else { return GuardedSocket(socket: socket, peers: peers, zap: nil) }
        // Without CURVE, libzmq asks the handler only if there is a domain. Enforcing it also turns away old protocol
        // versions, under which stray text would pass for a message.
        try socket.set(.zapDomain, bytes: .init(domain.rawValue))
        try socket.set(.zapEnforceDomain, 1)
        try socket.set(.maxMessageSize, Limit.frameBytes + (secretKey == nil ? 0 : 33))
        try socket.set(.backlog, 4096)
        return GuardedSocket(socket: socket, peers: peers, zap: try ZAPHandler(context: context, log: log))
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
