import BusbarJSON
import BusbarSystem
import Testing

@testable import BusbarDaemon

/// Rules about the project itself.
struct ProjectTests {
    static let root = Path.folder(of: Path.folder(of: Path.folder(of: #filePath)))

    private static let core: Set = ["BusbarJSON", "BusbarKit", "BusbarProtocol", "BusbarStore"]
    private static let plugins: Set = ["CounterPlugin", "KVPlugin", "LeasePlugin"]

    /// What each folder of Sources may import, besides Synchronization and FoundationEssentials.
    private static let arrows: [String: Set<String>] = [
        "BusbarJSON": ["Glibc"], "BusbarKit": ["BusbarJSON"], "BusbarProtocol": ["BusbarJSON"],
        "BusbarStore": ["BusbarJSON", "CBusbarMemory", "CBusbarSodium", "CBusbarXXHash"],
        "BusbarEngine": core.union(["BusbarCron"]),
        "BusbarCron": ["BusbarJSON", "CBusbarZones"],
        "BusbarFeeds": ["BusbarJSON", "BusbarProtocol", "CBusbarCBOR", "CBusbarMessagePack", "CBusbarZlib"],
        "BusbarSystem": ["BusbarJSON", "CBusbarLinux", "Glibc"],
        "BusbarZeroMQ": ["BusbarJSON", "CBusbarZeroMQ", "Glibc"],
        "BusbarSQLite": ["BusbarJSON", "BusbarStore", "BusbarSystem", "CBusbarSQLite", "Glibc"],
        "BusbarPostgres": ["BusbarJSON", "BusbarStore", "BusbarSystem", "CBusbarPostgres", "Glibc"],
        "BusbarClient": ["BusbarJSON", "BusbarKit", "BusbarProtocol", "BusbarSystem", "BusbarZeroMQ"],
        "BusbarSoak": ["BusbarJSON", "BusbarSystem", "BusbarZeroMQ", "Glibc"],
        "BusbarTesting": core.union(["BusbarEngine", "BusbarSystem", "Testing"]),
        "BusbarDaemon": core.union([
            "BusbarEngine", "BusbarFeeds", "BusbarPostgres", "BusbarSQLite", "BusbarSystem", "BusbarZeroMQ",
            "BusbarDashboard",
            "CBusbarHTTP", "CBusbarLinux", "CBusbarPeerHooks", "CBusbarSodium", "CBusbarSystemd", "CBusbarTOML",
            "Glibc",
        ]),
        "Busbar": core.union(plugins).union([
            "BusbarClient", "BusbarCron", "BusbarDaemon", "BusbarFeeds", "BusbarPostgres", "BusbarSoak", "BusbarSQLite",
            "BusbarSystem",
            "BusbarZeroMQ", "CBusbarLinux", "Glibc",
        ]),
        "BusbarMain": ["Busbar"], "Plugins": ["BusbarKit"],
    ]

    private func lines(of path: String) throws -> [Substring] {
        try TextReader.contents(of: "\(Self.root)/\(path)", limit: 1 << 20).string.split(separator: "\n")
    }

    private func swiftFiles(in folder: String) -> [String] {
        Path.entries(of: "\(Self.root)/\(folder)").flatMap {
            $0.hasSuffix(".swift") ? ["\(folder)/\($0)"] : swiftFiles(in: "\(folder)/\($0)")
        }
    }

    @Test func `dependencies point inward`() throws {
        let files = swiftFiles(in: "Sources")
        try #require(files.count > 100)
        for file in files {
            let allowed = try #require(
                Self.arrows.first { file.hasPrefix("Sources/\($0.key)/") }?.value, "\(file) is in no known layer.")
            let imports = try lines(of: file).map { $0.split(separator: " ") }.filter { $0.dropLast().last == "import" }
                .map { String($0.last!) }
            #expect(
                Set(imports).subtracting(allowed).subtracting(["Synchronization", "FoundationEssentials"]) == [],
                "in \(file)")
        }
    }

    @Test func `no layer of the engine names a type of a later one`() throws {
        let layers = [
            "Runtime", "Requests", "Indexes", "Workers", "Feed", "Groups", "FollowUps", "Execution", "Upkeep", "Links",
            "Queries", "BusCommands",
        ]
        var declared: [Substring: Int] = [:]
        var used: [(file: String, layer: Int, names: Set<Substring>)] = []
        for file in swiftFiles(in: "Sources/BusbarEngine") {
            let folder = file.split(separator: "/").dropFirst(2).dropLast().first.map(String.init)
            let layer =
                try folder.map { try #require(layers.firstIndex(of: $0), "\(file) is in no layer.") } ?? layers.count
            let code = try lines(of: file).filter { !$0.drop(while: \.isWhitespace).hasPrefix("//") }
            for line in code {
                let declaration = line.prefixMatch(of: /(?:package |final )*(?:class|struct|enum|protocol) (\w+)/)
                if let declaration { declared[declaration.1] = layer }
            }
            let words = code.flatMap { $0.split { !$0.isLetter && $0 != "." && $0 != "\"" } }
            used.append((file, layer, Set(words.map { $0.prefix { $0 != "." } })))
        }
        try #require(declared["Pipeline"] == 7 && declared["Node"] == layers.count)
        for (file, layer, names) in used {
            #expect(names.filter { declared[$0] ?? 0 > layer } == [], "in \(file)")
        }
    }

    /// Two packages in one build cannot have a module of the same name, and a user may well have a `CZeroMQ`.
    @Test func `the library's modules bear the project's name`() {
        let modules = ["Sources", "Sources/C"].flatMap { Path.entries(of: "\(Self.root)/\($0)") }
        #expect(Set(modules.filter { !$0.contains("Busbar") }) == ["C", "Plugins"])
    }

    @Test func `the configuration reference has exactly the keys that the code knows`() throws {
        let text: Bytes =
            "[[subscribe]]\nconnect = 'ipc://@a'\nclient = 'NAME'\n[workers.name]\n[plugins.name]\n[clients.NAME]\n"
            + "[retention.plugins.name]\n[[index]]\nname = 'a'\nplugin = 'kv'\nfields = 'a'"
        let known = try Configuration(Document(text: text, path: nil), flags: .init()).document.settings.map {
            $0.path.replacing("[0]", with: "[]").replacing(".name.", with: ".NAME.")
        }
        let documented = try lines(of: "docs/configuration.md").compactMap {
            $0.firstMatch(of: /^\| `([a-zA-Z_.\[\]]+)` \|/).map { String($0.1) }
        }
        #expect(Set(known).symmetricDifference(documented) == [])
    }
}
