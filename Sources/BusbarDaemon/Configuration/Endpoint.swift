import BusbarSystem
import Glibc

/// A ZeroMQ address that has been checked, since libzmq would take `tcp://host:99999` or `tcp://host:80x` silently.
package struct Endpoint: Equatable, Sendable {
    package enum Address: Equatable, Sendable {
        /// The port is `*` where the system is to choose one.
        case tcp(host: String, port: String)
        case ipc(path: String)
    }

    package let address: Address

    package static let defaultCommands = "tcp://127.0.0.1:7450"
    package static let defaultChanges = "tcp://127.0.0.1:7451"
    package static let expectation =
        #"an endpoint such as "tcp://127.0.0.1:7450", or "ipc:///run/busbar/commands" with a path of at most 107 bytes"#
    static let bindingExpectation = expectation + ". A host to listen on is *, an address or an interface, and no name"

    /// A relative ipc path starts at `folder`.
    package init?(_ text: String, toBind: Bool, from folder: String = Path.workingFolder) {
        let rest = String(text.dropFirst(6))
        guard !rest.isEmpty, text.utf8.allSatisfy({ $0 >= 0x20 }) else { return nil }
        if text.hasPrefix("ipc://") {
            let path = rest.hasPrefix("@") ? rest : Path.resolve(rest, from: folder)
            guard path.utf8.count <= 107, !Path.isUnexpanded(rest) else { return nil }
            address = .ipc(path: path)
        } else {
            guard text.hasPrefix("tcp://"), let colon = rest.lastIndex(of: ":"), colon != rest.startIndex,
                !rest.contains(" ")
            else { return nil }
            let host = String(rest[..<colon])
            let port = String(rest[colon...].dropFirst())
            guard UInt16(port).map({ $0 > 0 && String($0) == port }) ?? (toBind && port == "*"), toBind || host != "*"
            else { return nil }
            guard host.hasPrefix("[") || !host.contains(":") || host.contains(";"), !toBind || Self.canBind(host) else {
                return nil
            }
            address = .tcp(host: toBind && host == "localhost" ? "127.0.0.1" : host, port: port)
        }
    }

    init(_ address: Address) {
        self.address = address
    }

    package var text: String {
        switch address {
        case .tcp(let host, let port): "tcp://\(host):\(port)"
        case .ipc(let path): "ipc://\(path)"
        }
    }

    var isTCP: Bool { if case .tcp = address { true } else { false } }

    /// Whether only this machine can reach it.
    package var isLocal: Bool {
        guard case .tcp(let host, _) = address else { return true }
        return Self.isLoopback(host) || host == "lo"
    }

    /// libzmq binds to an address or an interface, and looks no name up.
    private static func canBind(_ host: String) -> Bool {
        var address = in6_addr()
        let bracketed =
            host.hasPrefix("[") && host.hasSuffix("]") ? host.dropFirst().dropLast().prefix { $0 != "%" } : ""
        return host == "*" || host == "localhost" || inet_pton(AF_INET, host, &address) == 1
            || inet_pton(AF_INET6, String(bracketed), &address) == 1 || if_nametoindex(host) != 0
    }

    static func isLoopback(_ host: String) -> Bool {
        var address = in_addr()
        return host == "[::1]" || host == "localhost"
            || inet_pton(AF_INET, host, &address) == 1 && UInt32(bigEndian: address.s_addr) >> 24 == 127
    }
}
