import BusbarJSON
import BusbarSystem

/// A table for a spreadsheet, by RFC 4180: some fixed columns, and then one for each value in any row's state.
struct CSV {
    private let fixed: [String]
    /// The states' paths, each with the number that its cells go by.
    private var paths: [Bytes: Int] = [:]
    private var rows: [(fixed: [Bytes], values: [(path: Int, cell: Bytes)])] = []
    private let isTerminal = File.standardOutput.isTerminal

    init(columns: [String]) {
        fixed = columns
    }

    mutating func add(_ cells: [JSON?], state: JSON?) {
        var values: [(path: Int, cell: Bytes)] = []
        if let state, state != .null { flatten(state, at: "", into: &values) }
        rows.append((cells.map(cell), values))
    }

    func print(to output: Output) {
        let columns = paths.map { (heading: heading($0.key.string), path: $0.key, number: $0.value) }
            .sorted { (Bytes($0.heading), $0.path) < (Bytes($1.heading), $1.path) }
        var places = [Int](repeating: 0, count: columns.count)
        for (place, column) in columns.enumerated() { places[column.number] = fixed.count + place }
        var lines = [(fixed + columns.map(\.heading)).map { cell(.string($0)) }]
        for row in rows {
            if lines.count == 1000 { write(exchange(&lines, with: []), to: output) }
            lines.append(row.fixed + repeatElement(Bytes(), count: columns.count))
            for (path, cell) in row.values { lines[lines.count - 1][places[path]] = cell }
        }
        write(lines, to: output)
    }

    private func write(_ lines: [[Bytes]], to output: Output) {
        output.line(lines.map { $0.map(\.string).joined(separator: ",") + "\r" }.joined(separator: "\n"))
    }

    /// A path that is a fixed column's name gets `state.` in front, as often as it takes to be unique.
    private func heading(_ path: String) -> String {
        let isClash = fixed.contains(path) || path == "state" && paths[Bytes()] != nil
        guard isClash else { return path.isEmpty ? "state" : path }
        var heading = "state.\(path)"
        while paths[Bytes(heading)] != nil { heading = "state.\(heading)" }
        return heading
    }

    private mutating func flatten(_ value: JSON, at path: String, into values: inout [(path: Int, cell: Bytes)]) {
        guard let members = value.object, !members.isEmpty || path.isEmpty else {
            let number = paths[Bytes(path)] ?? paths.count
            paths[Bytes(path)] = number
            return values.append((number, cell(value)))
        }
        for (name, member) in members {
            let step = name.isEmpty ? "\"\"" : ValuePath.escaping(name)
            flatten(member, at: path.isEmpty ? step : "\(path).\(step)", into: &values)
        }
    }

    private func cell(_ value: JSON?) -> Bytes {
        guard let value, value != .null else { return Bytes() }
        var text = Bytes(value.string ?? value.description)
        // A spreadsheet would run such text as a formula.
        if value.string != nil, let first = text.first, Bytes("=+-@\t\r").contains(first) { text = "'" + text }
        if isTerminal { text = Bytes(text.string.printable) }
        guard text.contains(where: Bytes("\",\r\n").contains) else { return text }
        return Buffer.build { quoted in
            quoted.append("\"")
            for byte in text {
                if byte == UInt8(ascii: "\"") { quoted.append(byte) }
                quoted.append(byte)
            }
            quoted.append("\"")
        }
    }
}
