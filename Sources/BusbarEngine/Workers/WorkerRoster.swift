import BusbarJSON

/// Which releases of one plugin's workers are present, and which workers have given their names.
///
/// A release is present while one of its requests waits for tasks or one of its leases runs, and for a while after its
/// last request for tasks was answered.
final class WorkerRoster {
    /// A worker as its request describes it.
    struct Identity {
        /// Empty if it gave none.
        let name: Bytes
        let release: Int64
    }

    private final class Presence {
        /// Its requests that wait, and its leases that run.
        var holds = 0
        /// The uptime until which it is present without any.
        var until: Int64 = 0
    }

    private final class Member {
        var release: Int64 = 0
        var leases = 0
        var requests = 0
        var lastSeen: Int64 = 0
    }

    private var releases: [Int64: Presence] = [:]
    private var members: [Bytes: Member] = [:]

    private static let memberLimit = 1000
    private static let memoryMicroseconds: Int64 = 300_000_000

    /// The highest release that is present, and the uptime at which it leaves unless something holds it.
    func highest(at now: Int64) -> (release: Int64, leaves: Int64?)? {
        while let (release, presence) = releases.max(by: { $0.key < $1.key }) {
            if presence.holds > 0 || presence.until > now {
                return (release, presence.holds > 0 ? nil : presence.until)
            }
            releases = releases.filter { $0.value.holds > 0 || $0.value.until > now }
        }
        return nil
    }

    func isSuperseded(_ worker: Identity, at now: Int64) -> Bool {
        highest(at: now).map { $0.release > worker.release } ?? false
    }

    /// Hears of a request. One that only reports does not make its release present.
    func beginRequest(of worker: Identity, wantsTasks: Bool, at now: Int64) {
        if wantsTasks { presence(of: worker).holds += 1 }
        guard !worker.name.isEmpty, let member = members[worker.name] ?? admit(worker.name, at: now) else { return }
        member.release = worker.release
        member.requests += 1
        member.lastSeen = now
    }

    func endRequest(of worker: Identity, wantsTasks: Bool, at now: Int64, lease: Duration) {
        if wantsTasks {
            releases[worker.release]?.holds -= 1
            releases[worker.release]?.until = Int64(clamping: Int128(now) + Int128(lease.microseconds))
        }
        // Releases that have left are otherwise forgotten only once they are the highest.
        if releases.count > Self.memberLimit {
            releases = releases.filter { $0.value.holds > 0 || $0.value.until > now }
        }
        guard let member = members[worker.name] else { return }
        member.requests = max(member.requests - 1, 0)
        member.lastSeen = now
    }

    /// What to call, in this turn, for each lease that the worker is given. It returns what to call when that is over.
    func leases(of worker: Identity) -> () -> () -> Void {
        let (member, presence) = (members[worker.name], presence(of: worker))
        let end = {
            member?.leases -= 1
            presence.holds -= 1
        }
        return {
            member?.leases += 1
            presence.holds += 1
            return end
        }
    }

    private func presence(of worker: Identity) -> Presence {
        if let known = releases[worker.release] { return known }
        let presence = Presence()
        releases[worker.release] = presence
        return presence
    }

    /// The `members` of `bus.stats`.
    func json(at now: Int64) -> JSON {
        let shown = members.filter { Self.isRecent($0.value, at: now) }.sorted { $0.key < $1.key }
        return .array(
            shown.map { name, member in
                [
                    "worker": .string(name.string), "release": JSON(member.release), "out": JSON(member.leases),
                    "last_seen_ms": JSON(member.requests > 0 ? 0 : max(now - member.lastSeen, 0) / 1000),
                ]
            })
    }

    /// When the list is full, the name that has been silent longest makes way.
    private func admit(_ name: Bytes, at now: Int64) -> Member? {
        if members.count >= Self.memberLimit {
            let idle = members.lazy.filter { $0.value.requests == 0 && $0.value.leases == 0 }
            guard let oldest = idle.min(by: { $0.value.lastSeen < $1.value.lastSeen }) else { return nil }
            members[oldest.key] = nil
        }
        let member = Member()
        members[name] = member
        return member
    }

    private static func isRecent(_ member: Member, at now: Int64) -> Bool {
        member.requests > 0 || now - member.lastSeen <= memoryMicroseconds
    }
}
