import BusbarKit

extension JSON {
    /// The value after a merge patch (RFC 7396).
    func merging(_ patch: JSON) -> JSON {
        guard let changes = patch.object else { return patch }
        // Leaving members out, rather than removing them one by one, keeps a large patch linear.
        let kept = (object ?? Object()).filter { changes[$0.name] != .null }
        var result = Object(kept.map { ($0.name, $0.value) })
        for (name, change) in changes where change != .null {
            result[name] = (result[name] ?? .null).merging(change)
        }
        return .object(result)
    }
}
