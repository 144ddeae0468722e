import BusbarKit

extension JSON {
    /// The value after a merge patch (RFC 7396).
    func merging(_ patch: JSON) -> JSON {
        guard let changes = patch.object else { return patch }
        var result = object ?? Object()
        if changes.contains(where: { $0.value == .null }) {
            // Leaving members out, rather than removing them one by one, keeps a large patch linear.
            result = Object(result.filter { changes[$0.name] != .null }.map { ($0.name, $0.value) })
        }
        for (name, change) in changes where change != .null {
            result[name] = (result[name] ?? .null).merging(change)
        }
        return .object(result)
    }
}
