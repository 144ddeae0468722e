import BusbarProtocol
import BusbarSystem
import BusbarZeroMQ

/// A socket with all that protects the daemon from its peers.
struct GuardedSocket {
    let socket: Socket
    let peers: PeerGuard
    /// Set if the socket binds. Declared after the socket, so that it closes after it.
    let zap: ZAPHandler?
    /// Whether some of its peers may speak CURVE.
    let isEncrypted: Bool
    /// The locks on its ipc paths.
    fileprivate var locks: [File] = []
}

/// Makes the daemon's sockets. Those that bind are behind a ZAP handler, and under CURVE on tcp if there is a key.
struct Binder {
    /// Wakes the daemon's thread.
    let doorbell: Doorbell
    private let secretKey: CurveKey?
    private let log: Log
    private let descriptorLimit: Int

    init(secretKey: CurveKey?, log: Log, doorbell: Doorbell, descriptorLimit: Int) {
        self.secretKey = secretKey
        self.log = log
        self.doorbell = doorbell
        self.descriptorLimit = descriptorLimit
    }

    /// Throws unless so many more sockets leave descriptors for the rest of the daemon and its clients. libzmq would
    /// abort the process.
    func requireDescriptors(forSockets count: Int) throws(Exit) {
        guard count > 0, case let needed = (ProcessUsage()?.descriptors ?? 0) + count * 12 + 128,
            needed > descriptorLimit
        else { return }
        throw Exit(
            .failure,
            "The subscriptions need a limit of \(needed) open files, and it is \(descriptorLimit). Raise it with LimitNOFILE= or ulimit -n."
        )
    }

    /// A socket without a domain is one that connects. `readerDoorbell` wakes the thread that reads it, if that is not
    /// the daemon's.
    func socket(_ kind: Socket.Kind, in domain: ZAPDomain?, ringing readerDoorbell: Doorbell? = nil) throws(ZeroMQError)
        -> GuardedSocket
    {
        let peers = PeerGuard.make(
            ringing: readerDoorbell ?? doorbell, descriptorLimit: descriptorLimit, isPrivileged: domain == .control)
        let context = try Context(threadNumber: peers.number, whenEnded: peers.retire)
        let socket = try Socket(kind, in: context)
        // The guard bounds what libzmq takes in.
        try socket.set(.receiveHighWaterMark, 0)
        guard let domain else { return GuardedSocket(socket: socket, peers: peers, zap: nil, isEncrypted: false) }
        // Without CURVE, libzmq asks the handler only if there is a domain. Enforcing it also turns away old protocol
        // versions, under which stray text would pass for a message.
        try socket.set(.zapDomain, bytes: .init(domain.rawValue))
        try socket.set(.zapEnforceDomain, 1)
        try socket.set(.maxMessageSize, Limit.frameBytes + (secretKey == nil ? 0 : 33))
        try socket.set(.backlog, 4096)
        return GuardedSocket(
            socket: socket, peers: peers, zap: try ZAPHandler(context: context, log: log), isEncrypted: secretKey != nil
        )
    }

    /// Binds to each listener, and returns the endpoints with wildcards filled in.
    @discardableResult
    func bind(_ guarded: inout GuardedSocket, to listeners: [Listener]) throws -> [String] {
        let socket = guarded.socket
        return try listeners.map { listener in
            // A listener keeps the options that the socket has at the moment of binding.
            if let secretKey, listener.endpoint.isTCP { try socket.set(.curveSecretKey, bytes: .init(secretKey.text)) }
            if secretKey != nil { try socket.set(.curveServer, listener.endpoint.isTCP ? 1 : 0) }
            try socket.set(.useDescriptor, Int(listener.descriptor ?? -1))
            if listener.descriptor == nil, let lock = try listener.endpoint.claim() { guarded.locks.append(lock) }
            return try socket.bind(listener.endpoint.text)
        }
    }
}

/// An endpoint to bind, or one that the service manager has bound already.
struct Listener {
    let endpoint: Endpoint
    var descriptor: Int32?
}
