import BusbarClient
import BusbarSystem
import Glibc

/// Finds out whether a file has been sent before, so long ago or at such length that its first ids are forgotten.
///
/// Those lines would run again, and each would push out the id of a later one. So the lines before the first that the
/// daemon still knows are sent with the file's age, and get `id_expired` if they cannot be told from new ones.
struct EarlierSending {
    /// How many requests come before the first whose id is known.
    private let doubtfulCount: Int
    /// The uptime at which the file was made, before which it cannot have been sent.
    private let made: Int64

    /// Every so many requests one is asked about.
    private static let stride = 500

    /// Fails if there is no sign of one. It reads the file, and leaves it at its start. A pipe cannot be read twice.
    init?(of file: File, to client: BusClient) async throws {
        guard file.size != nil, lseek(file.descriptor, 0, SEEK_CUR) == 0 else { return nil }
        let made = Path.birth(of: "/proc/self/fd/\(file.descriptor)") ?? Timestamp(milliseconds: 0)
        let since = try await client.bus("ping")["ids_since"]?.string.flatMap { Timestamp(rfc3339: Bytes($0)) }
        guard let since, since > made else { return nil }
        defer { lseek(file.descriptor, 0, SEEK_SET) }
        guard let known = try await Self.firstKnown(in: RequestFile(file), to: client), known > 0 else { return nil }
        doubtfulCount = known
        self.made = SystemClock.uptime - max(SystemClock.time - made, .zero).microseconds
    }

    /// The request as it is to be sent. `number` counts from 0.
    func guarding(_ request: RawJSON, number: Int) -> RawJSON {
        guard number < doubtfulCount, request["id"] != nil, !request.members.contains(where: { $0.name == "age_ms" })
        else { return request }
        // A file's times come from a coarser clock than ours.
        let age = (SystemClock.uptime - made) / 1000 + 1000
        return RawJSON(trusted: request.text.slice(0..<request.text.count - 1) + Bytes(#","age_ms":\#(age)}"#))
    }

    private static func firstKnown(in file: RequestFile, to client: BusClient) async throws -> Int? {
        func isKnown(_ id: Bytes) async throws -> Bool {
            try await client.bus("status", ["id": .string(id.string)])["status"] != "unknown"
        }
        var requests = file
        var number = -1
        var ids = 0
        var last: (number: Int, id: Bytes)?
        while let entry = try requests.next() {
            number += 1
            guard let id = (try? entry.request.get())?["id"]?.string else { continue }
            ids += 1
            last = (number, id)
            if ids.nonzeroBitCount == 1 || ids % stride == 0, try await isKnown(id) { return ids == 1 ? 0 : number }
        }
        guard let last, try await isKnown(last.id) else { return nil }
        return last.number
    }
}
