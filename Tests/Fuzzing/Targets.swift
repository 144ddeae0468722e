import BusbarCron
import BusbarEngine
import BusbarFeeds
import BusbarKit
import BusbarProtocol
import BusbarStore
import BusbarZeroMQ
import CounterPlugin
import KVPlugin
import LeasePlugin

/// Each parser of ours, with what must hold of whatever it accepts. None may trap on what it does not.
enum Target: String, CaseIterable {
    case json
    case request
    case report
    case time
    case duration
    case record
    case frames
    case msgpack
    case cbor
    case feed
    case template
    case cron
    case query
    case link

    func run(_ input: Bytes) {
        switch self {
        case .json: Self.json(input)
        case .request: _ = Self.serve(input)
        case .report:
            guard let json = try? RawJSON(validating: input),
                case .success(let outcome) = try? Report(json, at: "done", plugin: "oven", check: { _ in })
            else { return }
            for text in [outcome.notices, outcome.result, outcome.state?.view ?? Bytes()] where !text.isEmpty {
                Self.requireJSON(text)
            }
        case .time:
            guard let time = Timestamp(rfc3339: input) else { return }
            precondition(Timestamp(rfc3339: Bytes(time.description)) == time)
        case .duration:
            if let duration = Quantity.duration(input.string) {
                precondition(Quantity.duration(Quantity.text(duration)) == duration)
            }
            if let size = Quantity.size(input.string) { precondition(Quantity.size(Quantity.text(size: size)) == size) }
        case .record:
            _ = try? Record(decoding: input).writes()
            _ = try? Entity(row: input)
            _ = try? FollowUp(key: input, value: input)
            _ = try? Block(StoredBlock(position: 1, seq: 1, summary: input, records: input))
            _ = Ticket(id: input)?.key(in: .followUps)
        case .frames:
            var (whole, byByte) = (FrameCounter(), FrameCounter())
            let cost = input.indices.reduce(0) { $0 + byByte.count(input.slice($1..<$1 + 1)) }
            precondition(whole.count(input) == cost && whole.arrivingBytes == byByte.arrivingBytes)
            precondition((0...cost).contains(whole.arrivingBytes))
        case .msgpack, .cbor:
            let encoding = BodyEncoding(format: self == .cbor ? .cbor : .msgpack, nonFinite: .null)
            if let json = try? BodyDecoder(encoding).decode(input) { Self.requireJSON(json.text) }
        case .feed: FeedFuzzing.translate(input)
        case .template: FeedFuzzing.fill(template: input.string)
        case .cron:
            guard let cron = Cron(expression: input, zone: "Australia/Lord_Howe") else { return }
            let firings = cron.upcoming(from: 1_775_000_000_000)
            precondition(zip(firings, firings.dropFirst()).allSatisfy(<))
        case .query: Self.query(input)
        case .link: LinkFuzzing.answer(with: input)
        }
    }

    /// Good inputs to start from.
    var seeds: [Bytes] {
        let report =
            #"{"task":"t","state":[1],"view":2,"notices":[{"name":"n","data":{}}],"result":1,"cancel":["c"],"#
            + #""send":[{"command":"oven.a","key":"k","data":{},"after_ms":1,"name":"n","then":"oven.b","#
            + #""context":[1],"attempts":2,"expires_ms":5,"meta":{"a":"b"}}]}"#
        let requests = [
            #"{"command":"counter.add","key":"k","data":{"amount":1e2},"id":"i","expect":0,"expires":"2100-01-01T00:00:00Z","expires_ms":900,"age_ms":5,"wait":"flow","meta":{"a":"b"}}"#,
            #"{"command":"kv.set","key":"k","data":{"value":{"a":[1.5,"\u00e9"]},"ttl_ms":5}}"#,
            #"{"command":"kv.patch","key":"k","data":{"patch":{"a":null}}}"#,
            #"{"command":"lease.acquire","key":"k","data":{"holder":"h","ttl_ms":9}}"#,
            #"{"command":"oven.heat","key":"k"}"#,
            #"{"command":"bus.schedule","data":{"name":"n","command":"counter.reset","key":"k","at":"2026-01-01T00:00:01Z","every_ms":500}}"#,
            #"{"command":"bus.changes","data":{"after":0,"consumer":"c","topic":"kv/","term":"t","readable":["kv/"],"limit":5,"wait_ms":1}}"#,
            #"{"command":"bus.put","id":"p","data":{"plugin":"kv","key":"p","state":{"value":1},"state_version":1,"expect":0}}"#,
            #"{"command":"bus.changes","data":{"raw":true}}"#, #"{"command":"bus.pending","data":{"after":"~a-1-0"}}"#,
            #"{"command":"bus.history","data":{"plugin":"kv","key":"k","before":2}}"#,
            #"{"command":"bus.list","data":{"plugin":"kv","prefix":"k","after":"a"}}"#,
            #"{"command":"bus.trace","data":{"id":"i"}}"#, #"{"command":"bus.timers","data":{"after":"~a-1-0-1"}}"#,
            #"{"command":"bus.find","data":{"plugin":"kv","where":{"value.a.0":{"ge":1,"lt":2e1}},"order":"value.a.0","descending":true,"limit":1}}"#,
            #"{"command":"bus.count","data":{"plugin":"kv","prefix":"k","where":{"value":{"exists":true}},"by":"value"}}"#,
            #"{"command":"bus.inspect","data":{"plugin":"kv","key":"k"}}"#,
            #"{"command":"bus.get","data":{"plugin":"kv","key":"k","at":"2026-01-01T00:00:02Z"}}"#,
            #"{"command":"bus.history","data":{"plugin":"kv","key":"k","all":true,"since":"2026-01-01T00:00:00Z"}}"#,
            #"{"command":"bus.batch","id":"b","data":{"commands":[{"command":"counter.add","key":"k","data":{"amount":1},"expect":0}]}}"#,
            #"{"command":"bus.consume","data":{"group":"g","topic":"kv/","lease_ms":5,"done":[{"delivery":"d","handled":1,"park":"x"}]}}"#,
            #"{"command":"bus.schedule","data":{"name":"c","command":"counter.reset","key":"k","cron":"*/2 1-3 * jan mon","zone":"UTC"}}"#,
            #"{"command":"bus.discard","data":{"id":"~group.1.1"}}"#,
            #"{"command":"bus.erase","data":{"plugin":"kv","key":"k"}}"#,
            #"{"command":"bus.work","data":{"plugin":"oven","worker":"w","release":1,"commands":[{"name":"heat"}],"done":[\#(report)]}}"#,
        ]
        switch self {
        case .json: return requests.map { Bytes($0) }
        case .request:
            return (requests + [requests, requests.prefix(3) + requests.suffix(11)].map { $0.joined(separator: "\n") })
                .map { Bytes($0) }
        case .report:
            return [
                Bytes(report), #"{"task":"t","refuse":{"reason":"r","message":"m"}}"#,
                #"{"reject":{"code":"bad_data","message":"m"}}"#,
            ]
        case .frames:
            let frames: [UInt8] = [4, 5, 4] + "PING".utf8 + [1, 1, 9, 3, 0, 0, 0, 0, 0, 0, 0, 2, 9, 9, 0, 0]
            return ["N", "C"].map { Bytes([0xFF] + [UInt8](repeating: UInt8(ascii: $0), count: 63) + frames) }
        case .msgpack:
            return [
                Bytes([
                    0x83, 0xA1, 0x61, 0x93, 0xFF, 0xD1, 0x80, 0, 0xCA, 0x7F, 0x80, 0, 0, 7, 0xC4, 1, 9, 8, 0xD6, 0xFF,
                    1, 2, 3, 4,
                ])
            ]
        case .cbor:
            return [
                Bytes([
                    0xBF, 0x61, 0x61, 0x9F, 0xC3, 0x42, 1, 0, 0xC1, 0xF9, 0x3E, 0, 0xFF, 1, 0x5F, 0x41, 9, 0xFF, 0xFF,
                ]),
                Bytes([0xC0, 0x78, 0x1E]) + "2026-01-01T00:00:00.123456789Z",
            ]
        case .feed: return FeedFuzzing.seeds
        case .template: return [#"{{{topic}}}/{frames.-1}/{body.a\.b.0}/{item.k}{index}{sequence}{received}"#]
        case .cron: return ["*/15 2,3 1-7 jan-DEC 0,7", "@weekly", "30 2 29 2 *"]
        case .query:
            return [#"[1.50,15e-1,"a\u0000",{"a":[1]}]"#, #"{"a\\.b.0":{"in":[1,"x"]},"c":{"prefix":"p","ne":null}}"#]
        case .link: return LinkFuzzing.seeds
        case .time: return ["2026-12-25T09:30:00.123456+01:00", "0000-02-29t23:59:60z"]
        case .duration: return ["500ms", "1.5 h", "64MiB", "10GB"]
        case .record:
            let blocks = Self.serve(Bytes(requests.joined(separator: "\n"))).blocks(
                from: 0, limit: 8, bytes: .max, withRecords: true)
            return blocks.flatMap { [$0.summary, $0.records.slice(from: 1), $0.records.slice(from: 2)] } + [
                "~term-1z-0-5"
            ]
        }
    }

    static func requireJSON(_ text: Bytes) {
        precondition((try? RawJSON(validating: text, depthLimit: 512)) != nil)
    }

    private static func json(_ input: Bytes) {
        guard let raw = try? RawJSON(validating: input) else { return }
        let value = JSON(raw)
        precondition((try? JSON(parsing: value.description)) == value && raw.isEquivalent(to: raw.compacted()))
        precondition((try? JSON(encoding: value)) == value)
        _ = try? ValueDecoder().decode([String: [Double?]].self, from: raw, strict: true)
        _ = try? ValueDecoder().decode([Int8].self, from: raw)
    }

    /// Takes the input as a path, as a `where`, and as values whose sort keys must order them as a comparison does.
    private static func query(_ input: Bytes) {
        guard let raw = try? RawJSON(validating: input) else {
            _ = ValuePath(input.string)?.value(in: .emptyObject)
            return
        }
        var scratch = Buffer()
        func holds(_ conditions: Bytes, in view: RawJSON) -> Bool? {
            let data = RawJSON(trusted: #"{"where":"# + conditions + "}")
            guard let filter = try? Filter(Arguments(data, known: ["where"])) else { return nil }
            return filter.holds(in: view, scratch: &scratch)
        }
        _ = holds(raw.text, in: raw)
        for (one, other) in zip(raw.elements, raw.elements.dropFirst()) where one.kind == other.kind {
            guard let isLess = holds(#"{"0":{"lt":"# + other.text + "}}", in: RawJSON(trusted: "[" + one.text + "]"))
            else { continue }
            precondition(isLess == (SortKey.of(one) < SortKey.of(other)))
        }
    }

    /// Gives each line to a new bus as a request. Each must get one reply, in JSON, and leave a sound store.
    private static func serve(_ input: Bytes) -> MemoryStore {
        let (environment, store) = (VirtualEnvironment(), MemoryStore())
        var settings = Settings()
        settings.workers["oven"] = Settings.Workers()
        let node = Node(registry: registry, settings: settings, environment: environment) {}
        var unanswered = 0
        let caller = DirectCaller { reply in
            requireJSON(reply.text)
            unanswered -= 1
        }
        func settle() {
            for _ in 0..<3 {
                node.turn()
                guard let commit = node.nextCommit() else { continue }
                store.commit(commit)
                precondition((try? node.finishCommit(nil)) != nil)
            }
        }
        precondition((try? node.lead(with: store)) != nil)
        for line in input.split(separator: 0x0A).prefix(16) {
            unanswered += 1
            node.receive(Bytes(Array(line)), from: caller)
            settle()
            environment.advance(by: .seconds(1))
        }
        node.stop()
        settle()
        precondition(unanswered == 0 && (try? Verification(of: store))?.damage == [])
        return store
    }

    /// libFuzzer calls from one thread.
    private nonisolated(unsafe) static let registry = try! Registry(Wiring(plugins: [Counter(), KV(), Lease()]))
}
