import BusbarEngine
import BusbarJSON
import BusbarProtocol
import BusbarStore
import BusbarSystem
import Glibc

/// The file that takes inputs which were still waiting at a stop to the next start.
///
/// It begins with a checksum (8 bytes) of the rest. Then come three numbers (1 for its format, the time of the stop in
/// milliseconds, the store's head) and the store's id. Each input has the fields source, client, request, key field and
/// data without that, and the number 1 if it keeps only the latest.
struct InputSpool {
    struct Contents {
        /// The store's id and head at the stop.
        let place: (store: Bytes, head: Int64)
        let inputs: [(source: String, held: HeldInput)]
    }

    let path: String

    private static let format: Int64 = 1

    /// Fails if the file of an earlier stop is still there.
    func write(_ contents: Contents, under access: Access) throws(SystemError) {
        let body = Buffer.build { body in
            for number in [Self.format, max(SystemClock.time.milliseconds, 0), contents.place.head] {
                body.append(number: number)
            }
            body.append(field: contents.place.store)
            for (source, held) in contents.inputs {
                body.append(field: Bytes(source))
                body.append(field: access.client(for: held.credential)?.name ?? Bytes())
                body.append(field: held.agedRequest.text)
                body.append(field: Bytes(held.keyField?.name ?? ""))
                body.append(field: held.keyField?.dataWithout.text ?? Bytes())
                body.append(number: held.keepsOnlyLatest ? 1 : 0)
            }
        }
        let file = try File(path, flags: O_WRONLY | O_CREAT | O_EXCL, mode: 0o600)
        Path.matchOwnerToFolder(file)
        do {
            try file.write(Buffer.build { $0.append(bigEndian: body.checksum(), width: 8) })
            try file.write(body)
            try file.sync()
            try File(reading: Path.folder(of: path)).sync()
        } catch {
            Path.remove(path)
            throw error
        }
    }

    /// Reads the file and removes it, so that no input runs twice. Returns `nil` if there is none.
    func take(onMalformed: (_ source: String, Fault) -> Void) throws -> Contents? {
        guard Path.kind(of: path) != nil else { return nil }
        let file = try File(reading: path).readAll(limit: .max)
        Path.remove(path)
        try File(reading: Path.folder(of: path)).sync()
        var reader = BinaryReader(file)
        guard file.count > 8, try reader.bigEndian(width: 8) == reader.rest().checksum(),
            try reader.number() == Self.format
        else { throw Exit(.failure, "\(path) was cut short or damaged, or is a later release's.") }
        let downtime = max(try SystemClock.time.milliseconds - reader.number(), 0)
        let arrival = SystemClock.uptime - downtime * 1000
        let (head, store) = (try reader.number(), try reader.field())
        var inputs: [(source: String, held: HeldInput)] = []
        while !reader.isAtEnd {
            let (source, client, text) = (try reader.field(), try reader.field(), try reader.field())
            let credential = client.isEmpty ? Credential.anonymous : .client(client.detached())
            let (name, dataWithout) = (try reader.field(), try reader.field())
            let keyField = dataWithout.isEmpty ? nil : (name.string, try RawJSON(validating: dataWithout.detached()))
            let keepsOnlyLatest = try reader.number() == 1
            do throws(Request.Malformed) {
                let held = HeldInput(
                    request: try Request(parsing: text.detached(), holding: dataWithout.count), keyField: keyField,
                    credential: credential, keepsOnlyLatest: keepsOnlyLatest, arrival: arrival)
                inputs.append((source.string, held))
            } catch {
                onMalformed(source.string, error.fault)
            }
        }
        return Contents(place: (store, head), inputs: inputs)
    }
}

extension Request {
    /// As an input has it on the wire.
    fileprivate var text: Bytes {
        Buffer.build { body in
            body.append("{")
            body.member("command", string: command.text)
            body.member("key", string: key)
            body.member("data", json: data.text)
            if !id.isEmpty { body.member("id", string: id) }
            if !after.isEmpty { body.member("after", string: after) }
            if !meta.isEmpty { body.member("meta", json: meta) }
            if let expect { body.member("expect", integer: expect) }
            if let expires { body.member("expires", time: expires) }
            if let expiresMilliseconds { body.member("expires_ms", integer: expiresMilliseconds) }
            if let ageMilliseconds { body.member("age_ms", integer: ageMilliseconds) }
            body.append("}")
        }
    }
}
