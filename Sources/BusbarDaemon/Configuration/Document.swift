import BusbarJSON
import BusbarSystem
import CBusbarTOML
import Glibc

/// A parsed TOML file, and the notes made while reading settings from it.
final class Document {
    /// `nil` if there is no file, and so only defaults.
    let path: String?
    let root: JSON
    private let lines: JSON
    /// Every setting that was asked for, in order, with the value in force. An unset one has none.
    var settings: [(path: String, value: JSON?)] = []

    private static let sizeLimit = 1 << 20
    /// toml++ recurses once for each part of a dotted key.
    private static let lineLimit = 16 << 10

    convenience init(path: String?) throws(Exit) {
        do {
            try self.init(
                text: path.map { try TextReader.contents(of: $0, limit: Self.sizeLimit) } ?? Bytes(), path: path)
        } catch {
            throw Exit(.configuration, "\(error)")
        }
    }

    init(text: Bytes, path: String?) throws(Exit) {
        let name = path ?? "The configuration"
        if let long = text.split(separator: 0x0A, omittingEmptySubsequences: false).firstIndex(where: {
            $0.count > Self.lineLimit
        }) {
            throw Exit(.configuration, "\(name):\(long + 1): The line is longer than \(Self.lineLimit) bytes.")
        }
        let output = text.withUnsafeBytes {
            busbar_toml_to_json($0.baseAddress?.assumingMemoryBound(to: CChar.self), $0.count)
        }
        defer { free(output) }
        guard let output, let parsed = try? JSON(parsing: String(cString: output)) else {
            throw Exit(
                .configuration, "\(name) nests too deep, or has a value such as inf or nan that no setting takes.")
        }
        if let error = parsed["error"]?.string {
            throw Exit(.configuration, "\(name):\(parsed["line"]?.int ?? 1): This is not valid TOML. \(error).")
        }
        self.path = path
        root = parsed["value"] ?? [:]
        lines = parsed["lines"] ?? [:]
    }

    /// Where relative paths start.
    var folder: String { path.map { Path.folder(of: Path.resolve($0)) } ?? Path.workingFolder }

    /// An error about a key, with its file and line if it was written in one.
    func fault(at key: String, _ predicate: String) -> Exit {
        let place = lines[key]?.int.map { "\(path ?? ""):\($0): " } ?? path.map { "\($0): " } ?? ""
        return Exit(.configuration, "\(place)\(key) \(predicate)")
    }
}
