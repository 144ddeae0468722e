import BusbarJSON

/// Holds what clients were told against what the journal says. It knows only the wire protocol, and remembers a command
/// only until the two agree, so it can run for any length of time.
///
/// Every command that it is told of must make a change. The journal must be shown to it in order, from the start.
package struct Checker {
    package enum Violation: String, CaseIterable {
        /// An acknowledged command is not in the journal, or the journal was rewound.
        case lost
        case doubled
        case outOfOrder = "out_of_order"
        /// The journal contradicts itself, or a follower saw another one.
        case feed
        /// A flow's totals are not conserved.
        case flow
        /// A wrong answer or none, or a daemon that ended by itself.
        case conduct
    }

    private struct Command {
        let firstSending: Int
        var lastSending: Int
        var acknowledgedSeq: Int64?
        var journaledSeq: Int64?
    }

    private struct Entity {
        var seq: Int64 = 0
        var count: Int64 = 0
        /// The latest first sending among its commands in the journal.
        var sending = 0
    }

    package private(set) var counts: [Violation: Int] = [:]
    /// The first few violations, in words.
    package private(set) var examples: [String] = []
    package private(set) var head: Int64 = 0
    /// A digest of the journal so far, for followers to match.
    package private(set) var digest = FeedDigest()

    /// The same for the changes that a link is to copy.
    package private(set) var linked = FeedDigest()
    package var group = GroupChecker()

    /// The keys of the counters that are commanded through a link.
    static let linkedPrefix: Bytes = "linked-"

    private var accounts: [Bytes: Int64] = [:]
    private var commands: [Bytes: Command] = [:]
    private var entities: [Bytes: Entity] = [:]
    private var sendings = 0
    /// The transfers whose credit is yet to come.
    private var owed: Set<Bytes> = []
    private var balances: [Bytes: Int64] = [:]
    private var lastChange = Bytes()

    package init() {}

    package var isClean: Bool { counts.isEmpty }
    package var unsettledTransfers: Int { owed.count }

    package mutating func note(_ violation: Violation, _ text: String) {
        counts[violation, default: 0] += 1
        if examples.count < 20 { examples.append("\(violation.rawValue): \(text)") }
    }

    // MARK: What clients see

    /// Each sending of a command that has no outcome yet. All commands to one entity must come from one client.
    package mutating func sent(_ id: Bytes) {
        sendings += 1
        commands[id, default: Command(firstSending: sendings, lastSending: 0)].lastSending = sendings
    }

    package mutating func acknowledged(_ id: Bytes, seq: Int64) {
        guard let command = commands[id] else {
            return note(.conduct, "\(id) was acknowledged, but is not outstanding")
        }
        guard command.journaledSeq != nil || seq <= head else {
            commands[id]!.acknowledgedSeq = seq
            return
        }
        settle(id, acknowledged: seq, journaled: command.journaledSeq)
    }

    /// For a sender that gets no replies. Returns whether the command is in the journal.
    package mutating func acknowledgeIfJournaled(_ id: Bytes) -> Bool {
        guard let seq = commands[id]?.journaledSeq else { return false }
        acknowledged(id, seq: seq)
        return true
    }

    /// The answer to a command that was sent again after its acknowledgement.
    package mutating func repeated(_ id: Bytes, firstSeq: Int64, reply: RawJSON) {
        guard reply["duplicate"]?.bool != true || reply["seq"]?.integer != firstSeq else { return }
        note(.doubled, "a repeat of \(id), which has seq \(firstSeq), got \(reply.text)")
    }

    // MARK: What the journal says

    package mutating func journaled(_ text: RawJSON) {
        var (seq, prev): (Int64, Int64) = (0, 0)
        var (plugin, key, id, command, cause) = (Bytes(), Bytes(), Bytes(), Bytes(), Bytes())
        var state = RawJSON.null
        var transfer: Bytes?
        var batch: RawJSON?
        for (name, value) in text.members {
            switch name {
            case "seq": seq = value.integer ?? 0
            case "prev": prev = value.integer ?? 0
            case "plugin": plugin = value.string ?? Bytes()
            case "key": key = value.string ?? Bytes()
            case "id": id = value.string ?? Bytes()
            case "command": command = value.string ?? Bytes()
            case "cause": cause = value.string ?? Bytes()
            case "state": state = value
            case "meta": transfer = value["transfer"]?.string
            case "batch": batch = value
            default: break
            }
        }
        if seq != head + 1 { note(.feed, "seq \(seq) follows \(head)") }
        head = seq
        lastChange = text.text
        digest.add(text.text)

        let name = plugin + "/" + key
        var entity = entities[name] ?? Entity()
        // A deleted entity's last change may have been pruned and forgotten.
        if prev != entity.seq, prev != 0 || plugin != "kv" {
            note(.lost, "seq \(seq) has prev \(prev), but \(name) last changed at \(entity.seq)")
        }
        entity.seq = seq
        if let batch {
            entities[name] = entity
            return checkStep(of: batch, id: id, key: key, balance: state["value"]?.integer ?? 0)
        }
        entity.count = entity.count + 1
        if plugin == "counter", state["value"]?.integer != entity.count {
            note(.lost, "\(name) is \(state.text) after \(entity.count) additions of 1")
            entity.count = state["value"]?.integer ?? 0
        }
        if key.hasPrefix(Self.linkedPrefix) {
            linked.add(seq: seq, key: key, state: state)
        } else if cause.isEmpty, command != "bus.put" {
            checkClientCommand(id, seq: seq, of: &entity)
        }
        entities[name] = entity
        if plugin == "bank" {
            checkTransfer(command, id: id, transfer: transfer ?? cause, key: key, balance: state.integer ?? 0)
        }
    }

    /// Hears of what a member of the group has been given.
    package mutating func delivered(_ delivery: JSON) {
        let known = group.problems.count
        group.delivered(delivery)
        for problem in group.problems[known...] { note(.outOfOrder, problem) }
    }

    /// The change at the head, read again after a restart. `nil` if the daemon does not have it.
    package mutating func reread(_ text: RawJSON?) {
        if text?.text != lastChange { note(.lost, "seq \(head) was \(lastChange), and is now \(text?.text ?? "gone")") }
    }

    /// Call it once all is quiet, with each follower's digest.
    package mutating func finish(followers: [FeedDigest]) {
        for (id, command) in commands.sorted(by: { $0.value.firstSending < $1.value.firstSending }) {
            if let seq = command.acknowledgedSeq {
                settle(id, acknowledged: seq, journaled: nil)
            } else {
                note(.conduct, "\(id) was never answered")
            }
        }
        for id in owed.sorted() { note(.flow, "the transfer \(id) was never credited") }
        if case let total = balances.values.reduce(0, +), total != 0 { note(.flow, "the balances add up to \(total)") }
        if let problem = group.unhandled { note(.lost, problem) }
        for (index, follower) in followers.enumerated() where follower != digest {
            note(.feed, "follower \(index) saw \(follower.count) changes that are not the journal's \(digest.count)")
        }
    }

    private mutating func checkClientCommand(_ id: Bytes, seq: Int64, of entity: inout Entity) {
        guard let command = commands[id], command.journaledSeq == nil else {
            return note(.doubled, "\(id) is in the journal again, at seq \(seq)")
        }
        // A command that is sent again takes a new place, so only its last sending must not have been overtaken.
        if command.lastSending < entity.sending {
            note(.outOfOrder, "\(id), at seq \(seq), was overtaken by a command sent after it")
        }
        entity.sending = max(entity.sending, command.firstSending)
        if let acknowledged = command.acknowledgedSeq {
            settle(id, acknowledged: acknowledged, journaled: seq)
        } else {
            commands[id]?.journaledSeq = seq
        }
    }

    private mutating func settle(_ id: Bytes, acknowledged: Int64, journaled: Int64?) {
        commands[id] = nil
        guard acknowledged != journaled else { return }
        let place = journaled.map { "at \($0)" } ?? "nowhere"
        note(.lost, "\(id) was acknowledged as seq \(acknowledged), and the journal has it \(place)")
    }

    /// The change at the head is a step of a batch, which moves an amount between accounts.
    private mutating func checkStep(of batch: RawJSON, id: Bytes, key: Bytes, balance: Int64) {
        accounts[key.detached()] = balance
        group.journaled(key: key, seq: head)
        if batch["first"]?.integer == head {
            var unordered = Entity()
            checkClientCommand(
                id.slice(0..<(id.lastIndex(of: UInt8(ascii: "#")) ?? id.count)), seq: head, of: &unordered)
        }
        guard batch["last"]?.integer == head, case let total = accounts.values.reduce(0, +), total != 0 else { return }
        note(.flow, "after the batch \(id), the accounts add up to \(total)")
    }

    /// `transfer` is the id of the transfer that a credit or refund settles.
    private mutating func checkTransfer(_ command: Bytes, id: Bytes, transfer: Bytes, key: Bytes, balance: Int64) {
        let before = balances.updateValue(balance, forKey: key.detached())
        if command == "bank.transfer" {
            owed.insert(id.detached())
        } else if command == "bus.put" {
            if before != balance { note(.lost, "a put of the balance \(balance) has undone a change of \(key)") }
        } else if owed.remove(transfer) == nil {
            note(.doubled, "the transfer \(transfer) was settled again, or before it was made")
        }
    }
}

/// Tells whether two readers saw the same changes, byte for byte and in the same order.
package struct FeedDigest: Equatable {
    package private(set) var count: Int64 = 0
    private var value = 0

    package init() {}

    mutating func add(seq: Int64, key: Bytes, state: RawJSON) { add(Bytes("\(seq) \(key) \(state.text)")) }

    package mutating func add(_ change: Bytes) {
        var hasher = Hasher()
        hasher.combine(value)
        hasher.combine(change)
        count = count + 1
        value = hasher.finalize()
    }
}
