import BusbarEngine
import BusbarJSON
import BusbarZeroMQ
import Glibc

/// What a socket is for.
enum ZAPDomain: String {
    case commands
    case changes
    case push
    case subscribe
    case control
}

/// libzmq asks this whether to let in each connection to a socket that the daemon binds.
///
/// It must exist before the socket, because CURVE with no handler admits any key. It always names the peer, because
/// otherwise a peer's own claim would show through. Rights are checked again at each command.
final class ZAPHandler {
    let socket: Socket
    private let log: Log

    init(context: Context, log: Log) throws(ZeroMQError) {
        self.log = log
        socket = try Socket(.router, in: context)
        try socket.bind("inproc://zeromq.zap.01")
    }

    func answerAll(by access: Access) {
        while let frames = socket.receive() {
            // After the envelope: version, request id, domain, address, routing id, mechanism and credentials.
            guard frames.count >= 8 else { continue }
            let address = frames[5].string
            let key = frames[7] == "CURVE" && frames.count > 8 ? CurveKey(binary: frames[8]) : nil
            // On ipc the address is localhost:UID:GID:PID.
            let user =
                address.hasPrefix("localhost:")
                ? address.split(separator: ":").dropFirst().first.flatMap { UInt32($0) } : nil
            let credential = key.map { Credential.key(Bytes($0.text)) } ?? user.map(Credential.user) ?? .anonymous
            let reason = Self.objection(to: credential, in: ZAPDomain(rawValue: frames[4].string), by: access)
            if let reason {
                log.write(.warning, "Refused \(credential.label) at \(address) on the \(frames[4]) socket: \(reason).")
            }
            socket.send(frames: frames[0...3] + [reason == nil ? "200" : "400", "", credential.userID, ""])
        }
    }

    /// Why a peer may not use a socket, if it may not.
    static func objection(to credential: Credential, in domain: ZAPDomain?, by access: Access) -> String? {
        guard let domain else { return "the socket is not known" }
        guard domain != .control else {
            return [.user(0), .user(geteuid())].contains(credential)
                ? nil : "only root and the daemon's own user may control it"
        }
        guard let client = access.client(for: credential) else { return "it is not listed under [clients]" }
        return domain == .changes && !client.readsEverything ? #"this socket needs the right read = [""]"# : nil
    }
}

extension Credential {
    /// Reads what `userID` wrote.
    init(userID: Bytes) {
        switch userID.first {
        case UInt8(ascii: "k"): self = .key(userID.slice(from: 1).detached())
        case UInt8(ascii: "u"): self = UInt32(userID.slice(from: 1).string).map(Credential.user) ?? .anonymous
        default: self = .anonymous
        }
    }

    /// The form in which libzmq attaches it to the connection's messages.
    fileprivate var userID: Bytes {
        switch self {
        case .key(let key): "k" + key
        case .user(let user): Bytes("u\(user)")
        default: "-"
        }
    }

    fileprivate var label: String {
        switch self {
        case .key(let key): "the key \(key)"
        case .user(let user): "the user \(getpwuid(user).map { String(cString: $0.pointee.pw_name) } ?? "\(user)")"
        default: "a peer with no key"
        }
    }
}
