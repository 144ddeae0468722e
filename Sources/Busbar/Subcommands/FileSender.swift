import BusbarClient
import BusbarDaemon
import BusbarProtocol
import BusbarStore
import BusbarSystem

/// `send --file`: many lines at once, each entity's in order, and the replies in the file's order.
final class FileSender {
    private enum Event: Sendable {
        case read(RequestFile.Entry, offset: Int64)
        case end(SystemError?)
        case reply(Item, Result<Reply, any Error>)
    }

    private struct Item: Sendable {
        let number: Int
        let line: Int
        let offset: Int64
        let entity: Bytes
        let request: RawJSON
    }

    private let file: File
    private let client: BusClient
    private let output: Output
    private let progress = Progress()
    private let events = AsyncStream<Event>.makeStream()
    /// The entities with a line that ran out of retries, and that line.
    private var stalled: [Bytes: Int] = [:]
    private var earlier: EarlierSending?
    private var finished: [Int: (item: Item, reply: JSON)] = [:]
    private var counts = (read: 0, printed: 0, duplicates: 0, failures: 0)

    /// How far reading may run ahead of printing, by `weight`.
    private static let window = 16 << 20

    private static let advice = "Sending the file again applies no line twice whose id the daemon remembers."

    private static func weight(_ request: RawJSON?) -> Int { (request?.text.count ?? 0) + 4096 }

    init(file: File, client: BusClient, output: Output) {
        self.file = file
        self.client = client
        self.output = output
    }

    func send() async throws {
        earlier = try await EarlierSending(of: file, to: client)
        Interruption.say("Interrupted. \(Self.advice)")
        let room = Mailbox<Int>(doorbell: try Doorbell())
        startReading(room: room)
        defer { progress.clear() }
        var isAtEnd = false
        var readError: SystemError?
        for await event in events.stream {
            switch event {
            case .read(let entry, let offset): start(entry, offset: offset)
            case .end(let error): (isAtEnd, readError) = (true, error)
            case .reply(let item, let outcome): try finish(item, outcome)
            }
            while let (item, reply) = finished.removeValue(forKey: counts.printed) {
                print(explainingStall(reply, of: item), of: item)
                room.post(Self.weight(item.request))
            }
            if isAtEnd, counts.printed == counts.read { break }
        }
        progress.clear()
        let applied = counts.printed - counts.duplicates - counts.failures
        let total = "\(counts.printed) request\(counts.printed == 1 ? "" : "s")"
        output.note("\(total): \(applied) done, \(counts.duplicates) already done, \(counts.failures) failed.")
        if let readError { throw readError }
        if counts.failures > 0 { throw Exit(.failure, "") }
    }

    /// Reading blocks, for as long as a pipe likes, so it has a thread.
    private func startReading(room: Mailbox<Int>) {
        startThread(named: "reader") { [file, events = events.continuation] in
            var (requests, free) = (RequestFile(file), Self.window)
            do throws(SystemError) {
                while let entry = try requests.next() {
                    free -= Self.weight(try? entry.request.get())
                    events.yield(.read(entry, offset: requests.offset))
                    while free < 0 { free += room.wait(nil).reduce(0, +) }
                }
                events.yield(.end(nil))
            } catch {
                events.yield(.end(error))
            }
        }
    }

    private func start(_ entry: RequestFile.Entry, offset: Int64) {
        let request = (try? entry.request.get()) ?? RawJSON(trusted: Bytes())
        let isObject = !request.text.isEmpty && request.kind == .object
        let plugin = isObject ? request["command"]?.string.map { CommandName(trusted: $0).plugin } : nil
        let entity =
            plugin == "bus" ? Bytes() : plugin.map { $0 + "/" + (request["key"]?.string ?? Bytes()) } ?? Bytes()
        let item = Item(number: counts.read, line: entry.line, offset: offset, entity: entity, request: request)
        counts.read += 1
        if case .failure(let fault) = entry.request {
            finished[item.number] = (item, JSON(RawJSON(trusted: fault.reply(id: Bytes()))))
        } else {
            submit(item)
        }
    }

    private func submit(_ item: Item) {
        let call = client.submit(earlier?.guarding(item.request, number: item.number) ?? item.request, isOfSeries: true)
        Task { [events = events.continuation] in
            do { events.yield(.reply(item, .success(try await call.reply))) } catch {
                events.yield(.reply(item, .failure(error)))
            }
        }
    }

    private func finish(_ item: Item, _ outcome: Result<Reply, any Error>) throws {
        do {
            finished[item.number] = (item, try outcome.get().json)
        } catch let error as BusError where error.code != .noAnswer {
            finished[item.number] = (item, error.reply)
        } catch {
            progress.clear()
            output.note("Stopped with \(counts.printed) requests answered. \(Self.advice)")
            throw error
        }
    }

    /// A line that may yet succeed when the file is sent again must not then land after the lines that follow it.
    private func explainingStall(_ reply: JSON, of item: Item) -> JSON {
        guard let error = reply["error"] else { return reply }
        if error["retry"] == true, stalled[item.entity] == nil { stalled[item.entity] = item.line }
        guard error["code"] == "unavailable", error["reason"]?.string == BusError.stalled else { return reply }
        let earlier = stalled[item.entity].map { "line \($0)" } ?? "an earlier line"
        let fault = Fault(.unavailable, "Not sent, because \(earlier), for the same entity, has yet to succeed.")
        return JSON(RawJSON(trusted: fault.reply(id: item.request["id"]?.string ?? Bytes())))
    }

    private func print(_ reply: JSON, of item: Item) {
        counts.printed += 1
        if output.isJSON {
            if File.standardOutput.isTerminal { progress.clear() }
            output.json([reply])
        }
        if let error = reply["error"] {
            counts.failures += 1
            progress.clear()
            output.note("line \(item.line): \(error.cell("code")): \(error.cell("message"))")
        } else if reply["duplicate"] == true {
            counts.duplicates += 1
        }
        progress.show("\(counts.printed) requests", done: item.offset, of: file.size)
    }
}
