import BusbarEngine
import BusbarKit
import BusbarStore

/// A link whose home says whatever the input does.
enum LinkFuzzing {
    /// Gives the next line of the input as the reply to each request.
    private final class ScriptedLine: LinkLine {
        private var replies: ArraySlice<Bytes>
        private var events: [LinkEvent] = []
        private var session = 0

        init(_ input: Bytes) {
            replies = input.split(separator: 0x0A).map { Bytes(Array($0)) }[...]
        }

        func connect(to endpoint: String, prefersIPv6: Bool, session: Int) { self.session = session }
        func hangUp() {}
        func takeEvents() -> [LinkEvent] { exchange(&events, with: []) }

        func send(_ batch: [(text: Bytes, tag: Int)]) {
            for (text, tag) in batch {
                Target.requireJSON(text)
                if let reply = replies.popFirst() { events.append(LinkEvent(reply: reply, tag: tag, session: session)) }
            }
        }
    }

    static let seeds: [Bytes] = [
        Bytes(
            """
            {"ok":true,"result":{"bus":"b","store":"s","head":2,"role":"leader"}}
            {"ok":true,"result":{"plugins":[{"name":"kv","commands":[{"name":"set","schema":{},"secret":true}]}]}}
            {"ok":true,"result":{"entities":[{"key":"a","version":1,"state":1}],"next":"a","store":"s","term":"t","head":2}}
            {"ok":true,"result":{"entities":[{"key":"b","version":3,"state":2}],"next":null,"store":"s","term":"t","head":3}}
            {"ok":true,"result":{"changes":[{"seq":3,"time":"t","key":"b","command":"kv.set","state":2,"notices":[{"name":"n"}],"meta":{},"batch":{"last":4}},{"seq":4,"key":"a","command":"bus.erase","erased":true}],"next":4,"store":"s","term":"t","head":4}}
            {"ok":true,"id":"i","seq":3,"version":3,"state":2,"notices":[],"result":1,"flow":{"steps":[]}}
            {"ok":false,"error":{"code":"gone","message":"m"}}
            """)
    ]

    /// Whatever comes, the bus must show only JSON and keep a sound store.
    static func answer(with input: Bytes) {
        let (environment, store, line) = (VirtualEnvironment(), MemoryStore(), ScriptedLine(input))
        var settings = Settings()
        settings.links = [Settings.Link(name: "n", plugin: "kv")]
        environment.substituteLine = line
        environment.onChange = Target.requireJSON
        guard let registry = try? Registry(Wiring(plugins: [])) else { preconditionFailure() }
        let node = Node(registry: registry, settings: settings, environment: environment) {}
        let caller = DirectCaller { Target.requireJSON($0.text) }
        precondition((try? node.lead(with: store)) != nil)
        node.receive(#"{"command":"kv.set","key":"n/b","expect":0,"wait":"flow"}"#, from: caller)
        for round in 0..<24 {
            if round == 20 { node.receive(#"{"command":"bus.describe"}"#, from: caller) }
            if round == 22 { node.stop() }
            node.wakeUp()
            node.turn()
            environment.advance(by: .milliseconds(20))
            guard let commit = node.nextCommit() else { continue }
            store.commit(commit)
            precondition((try? node.finishCommit(nil)) != nil)
        }
        precondition((try? Verification(of: store))?.damage == [])
    }
}
