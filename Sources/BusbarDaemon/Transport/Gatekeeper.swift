import BusbarEngine
import BusbarJSON
import BusbarZeroMQ
import Glibc

/// The ZAP handler: libzmq asks it about every connection to a socket that the daemon binds.
///
/// It must exist before any of them, because CURVE with no handler admits any key. It always names the peer, because
/// otherwise a peer's own claim would show through. Rights are checked again at each command.
final class Gatekeeper {
    /// What a socket is for. This is its ZAP domain.
    enum Door: String {
        case commands
        case changes
        case push
        case subscribe
        case control
    }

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
            let (address, key) = (
                frames[5].string, frames[7] == "CURVE" && frames.count > 8 ? CurveKey(binary: frames[8]) : nil
            )
            // On ipc the address is localhost:UID:GID:PID.
            let user =
                address.hasPrefix("localhost:")
                ? address.split(separator: ":").dropFirst().first.flatMap { UInt32($0) } : nil
            let credential = key.map { Credential.key(Bytes($0.text)) } ?? user.map(Credential.user) ?? .anonymous
            let reason = Self.objection(to: credential, at: Door(rawValue: frames[4].string), by: access)
            if let reason {
                log.write(.warning, "Refused \(credential.label) at \(address) on the \(frames[4]) socket: \(reason).")
            }
            socket.send(frames: frames[0...3] + [reason == nil ? "200" : "400", "", credential.userID, ""])
        }
    }

    private static func objection(to credential: Credential, at door: Door?, by access: Access) -> String? {
        guard let door else { return "the socket is not known" }
        guard door != .control else {
            return [.user(0), .user(geteuid())].contains(credential)
                ? nil : "only root and the daemon's own user may control it"
        }
        guard let client = access.client(for: credential) else { return "it is not listed under [clients]" }
        return door == .changes && !client.readsEverything ? #"this socket needs the right read = [""]"# : nil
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
