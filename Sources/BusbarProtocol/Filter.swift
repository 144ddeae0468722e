import BusbarJSON

/// The `where` of a query: conditions on the values at some paths, all of which must hold.
package struct Filter {
    /// One end of a range.
    package struct Bound {
        package let kind: RawJSON.Kind
        package let sortKey: Bytes
        package let isUpper: Bool
        package let isInclusive: Bool
    }

    /// Values to compare with, by the protocol's equality.
    private struct Values {
        private let identities: Set<Bytes>
        private let kinds: [RawJSON.Kind]

        init(_ values: [RawJSON]) {
            identities = Set(values.map { value in Buffer.build { $0.append(identityOf: value) } })
            kinds = Array(Set(values.map(\.kind)))
        }

        func contains(_ value: RawJSON, scratch: inout Buffer) -> Bool {
            guard kinds.contains(value.kind) else { return false }
            scratch.removeAll()
            scratch.append(identityOf: value)
            return scratch.lend { identities.count == 1 ? identities.first == $0 : identities.contains($0) }
        }
    }

    private enum Test {
        case among(Values)
        case notAmong(Values)
        case contains(Values)
        case exists(Bool)
    }

    package struct Condition {
        package let path: ValuePath
        /// The operand of its `eq`.
        package fileprivate(set) var equal: RawJSON?
        package fileprivate(set) var bounds: [Bound] = []
        private var tests: [Test] = []

        private static let operators: [Bytes] = ["eq", "ne", "in", "lt", "lte", "gt", "gte", "contains", "exists"]

        fileprivate init(_ json: RawJSON, on path: ValuePath, at place: String) throws(Fault) {
            self.path = path
            guard json.kind == .object else {
                equal = json
                tests = [.among(Values([json]))]
                return
            }
            let given = try Arguments(json, at: MemberPath(place), known: Self.operators)
            for name in Self.operators {
                if let operand = given.written(name), let test = try read(name, operand, in: given) {
                    tests.append(test)
                }
            }
            guard !tests.isEmpty || !bounds.isEmpty else {
                throw Fault(.badData, #"\#(place) has no operator. To compare with an empty object, write {"eq": {}}."#)
            }
        }

        /// Returns nothing for a bound.
        private mutating func read(_ name: Bytes, _ operand: RawJSON, in given: Arguments) throws(Fault) -> Test? {
            switch name {
            case "eq":
                equal = operand
                return .among(Values([operand]))
            case "ne":
                return .notAmong(Values([operand]))
            case "contains":
                return .contains(Values([operand]))
            case "in":
                let values = Array(operand.elements.prefix(Limit.conditionValues + 1))
                guard operand.kind == .array, values.count <= Limit.conditionValues else {
                    throw given.fault(name, "must be an array of up to \(Limit.conditionValues) values")
                }
                return .among(Values(values))
            case "exists":
                guard let exists = operand.bool else { throw given.fault(name, "must be true or false") }
                return .exists(exists)
            default:
                guard [.number, .string].contains(operand.kind) else {
                    throw given.fault(name, "must be a number or a string, not \(operand.kind.rawValue)")
                }
                let bound = Bound(
                    kind: operand.kind, sortKey: SortKey.of(operand), isUpper: name.hasPrefix("l"),
                    isInclusive: name.count == 3)
                bounds.append(bound)
                return nil
            }
        }

        fileprivate func holds(in view: RawJSON, scratch: inout Buffer) -> Bool {
            let found = path.value(in: view)
            guard bounds.isEmpty || found.map({ isWithinBounds($0, scratch: &scratch) }) == true else { return false }
            for test in tests {
                switch (test, found) {
                case (.exists(let exists), _):
                    guard exists == (found != nil) else { return false }
                case (.notAmong, nil):
                    break
                case (_, nil):
                    return false
                case (.among(let values), let value?):
                    guard values.contains(value, scratch: &scratch) else { return false }
                case (.notAmong(let values), let value?):
                    guard !values.contains(value, scratch: &scratch) else { return false }
                case (.contains(let values), let value?):
                    guard value.elements.contains(where: { values.contains($0, scratch: &scratch) }) else {
                        return false
                    }
                }
            }
            return true
        }

        private func isWithinBounds(_ value: RawJSON, scratch: inout Buffer) -> Bool {
            scratch.removeAll()
            scratch.append(sortKeyOf: value)
            for index in bounds.indices {
                let edge = bounds[index].sortKey.unowned
                let isWithin = scratch.lend {
                    $0 == edge ? bounds[index].isInclusive : ($0 < edge) == bounds[index].isUpper
                }
                guard isWithin, value.kind == bounds[index].kind else { return false }
            }
            return true
        }
    }

    package let conditions: [Condition]

    package init(_ arguments: Arguments) throws(Fault) {
        var conditions: [Condition] = []
        for (name, json) in (try arguments.value("where", .object) ?? .emptyObject).members {
            let place = "\(arguments.path(to: "where"))[\(name.string.quoted)]"
            guard conditions.count < Limit.conditions else {
                throw arguments.fault("where", "has more than the limit of \(Limit.conditions) paths")
            }
            guard let path = ValuePath(name.string) else {
                throw Fault(.badData, "The path of \(place) must be \(ValuePath.expectation).")
            }
            guard !conditions.contains(where: { $0.path == path }) else {
                throw Fault(.badData, "\(place) is repeated.")
            }
            conditions.append(try Condition(json, on: path, at: place))
        }
        self.conditions = conditions
    }

    package subscript(path: ValuePath) -> Condition? { conditions.first { $0.path == path } }

    package func holds(in view: RawJSON, scratch: inout Buffer) -> Bool {
        conditions.allSatisfy { $0.holds(in: view, scratch: &scratch) }
    }
}

extension Buffer {
    /// Appends bytes that equal values share and others do not, and that sort as their sort keys do.
    package mutating func append(identityOf value: RawJSON) {
        append(sortKeyOf: value)
        if value.kind == .array || value.kind == .object { append(JSON(value).canonicalText) }
    }
}
