import BusbarJSON
import BusbarStore

/// Who holds each entity, and who waits for it.
///
/// A claim joins the lines of all its keys at once, and is granted when it is first in each. So claims cannot deadlock,
/// and none starves.
struct EntityLocks<Owner: AnyObject> {
    final class Claim {
        fileprivate let keys: [Bytes]
        /// `nil` once it is released.
        fileprivate var owner: Owner?
        /// The number of its lines in which it is not yet first.
        fileprivate var linesAhead = 0

        fileprivate var serial = 0

        fileprivate init(keys: [Bytes], owner: Owner) {
            self.keys = keys
            self.owner = owner
        }
    }

    private struct Line {
        /// It is never released. Most lines have no other.
        var first: Claim
        /// Those that are released stay until they are met, or outnumber the rest.
        var others = Queue<Claim>()
        var liveCount = 1

        var claims: [Claim] { [first] + others }

        mutating func join(_ claim: Claim) {
            guard claim !== first else { return }
            claim.linesAhead += 1
            others.append(claim)
            liveCount += 1
        }
    }

    private var lines: [Bytes: Line] = [:]
    /// Those that have had to wait, and now hold all that they claimed.
    private var granted = Queue<Claim>()

    /// The claims to no key, which only keep their owners on the books.
    private var keyless: [Int: Claim] = [:]
    private var serial = 0

    var isEmpty: Bool { lines.isEmpty && keyless.isEmpty }
    var hasGranted: Bool { !granted.isEmpty }

    /// The owners that are first in some line.
    var holders: some Sequence<Owner> { lines.values.lazy.compactMap { $0.first.owner } }

    func holder(of key: Bytes) -> Owner? { lines[key]?.first.owner }

    func owners(of key: Bytes) -> [Owner] { lines[key]?.claims.compactMap(\.owner) ?? [] }

    /// How many hold or wait for the key.
    @inline(__always)
    func claimCount(of key: Bytes) -> Int { lines.isEmpty ? 0 : lines[key]?.liveCount ?? 0 }

    /// A claim to free keys holds them at once. Any other comes out of `nextGranted` when it does.
    mutating func claim(_ keys: [Bytes], for owner: Owner) -> Claim {
        let claim = Claim(keys: keys.count == 1 ? keys : Set(keys).sorted(), owner: owner)
        if keys.isEmpty {
            serial += 1
            (claim.serial, keyless[serial]) = (serial, claim)
        }
        for key in claim.keys { lines[key, default: Line(first: claim)].join(claim) }
        return claim
    }

    /// Ends a claim, whether it holds or waits.
    mutating func release(_ claim: Claim) {
        precondition(claim.owner != nil, "A claim is released once.")
        claim.owner = nil
        if claim.keys.isEmpty { keyless[claim.serial] = nil }
        for key in claim.keys {
            guard var line = lines.removeValue(forKey: key) else { preconditionFailure("A claim has lost its line.") }
            line.liveCount -= 1
            guard line.liveCount > 0 else { continue }
            if line.first === claim {
                while line.first.owner == nil, let next = line.others.popFirst() { line.first = next }
                line.first.linesAhead -= 1
                if line.first.linesAhead == 0 { granted.append(line.first) }
            }
            if line.others.count > 2 * line.liveCount + 16 { line.others.removeAll { $0.owner == nil } }
            lines[key] = line
        }
    }

    mutating func nextGranted() -> Owner? {
        while let claim = granted.popFirst() {
            if let owner = claim.owner { return owner }
        }
        return nil
    }

    /// All owners, in an order that is the same in every run.
    var owners: [Owner] {
        lines.sorted { $0.key < $1.key }.flatMap { key, line in
            line.claims.filter { $0.keys[0] == key }.compactMap(\.owner)
        } + keyless.sorted { $0.key < $1.key }.compactMap(\.value.owner)
    }
}
