import BusbarDaemon
import BusbarPostgres
import BusbarSQLite
import BusbarStore
import BusbarSystem

extension Flag {
    fileprivate static let force = Flag("--force", help: "Replace what is there.")
    fileprivate static let target = Flag("--to", "URL", help: "The PostgreSQL database to move to.")
    fileprivate static let schema = Flag("--schema", "NAME", help: "The schema there. Default: busbar.")
    fileprivate static let store: [Flag] = [.config, .dataFolder]
}

extension Input {
    /// The data folder of an SQLite store. `otherwise` says what to do if the store is in PostgreSQL.
    fileprivate func localFolder(mustHaveStore: Bool = true, otherwise: String) throws(Exit) -> String {
        let configuration = try Configuration(source)
        if let database = configuration.database {
            throw Exit(.failure, "The store is in PostgreSQL, in the schema \(database.schema). \(otherwise)")
        }
        guard !mustHaveStore || Path.size(of: DataFolder.databasePath(in: configuration.dataFolder)) > 0 else {
            throw Exit(
                .failure, "There is no store in \(configuration.dataFolder). Name one with --config or --data-dir.")
        }
        return configuration.dataFolder
    }
}

extension Verification {
    fileprivate init(showingProgressOf store: any StoreReader) throws {
        let progress = Progress()
        defer { progress.clear() }
        try self.init(of: store) { progress.show("Checked \($0) records and rows") }
    }

    fileprivate var summary: String {
        "\(records) record\(records == 1 ? "" : "s") up to seq \(head), and \(entities) \(entities == 1 ? "entity" : "entities")"
    }
}

extension Subcommand {
    static let backup = Subcommand(
        "backup", "FILE", summary: "Copies the store to a file as it is at one moment, even while it is served.",
        flags: Flag.store + [.force],
        action: .blocking { input in
            let (folder, path) = (
                try input.localFolder(otherwise: "Back it up with pg_dump."), Path.resolve(input.operands[0])
            )
            guard !DataFolder.hasMoved(folder) else {
                throw Exit(
                    .failure, "The store in \(folder) has been migrated to PostgreSQL. Back that up with pg_dump.")
            }
            guard [nil, .file].contains(Path.kind(of: path)), !Path.isLink(path) else {
                throw Exit(.failure, "\(path) is not a regular file, so it is left alone.")
            }
            guard input.has(.force) || Path.kind(of: path) == nil else {
                throw Exit(.failure, "\(path) exists. Use --force to replace it.")
            }
            let isStoreFile =
                Path.isSameFile(Path.folder(of: path), folder) && DataFolder.isOwnFile(Path.name(of: path))
            guard !isStoreFile else { throw Exit(.failure, "\(path) would be a file of the store itself.") }
            let progress = Progress()
            defer { progress.clear() }
            let copy = try Backup.write(folder: folder, to: path) { progress.show("Copying", done: $0, of: $1) }
            progress.clear()
            Output(input).line("Backed up \(copy.summary), to \(path.printable).")
        })

    static let restore = Subcommand(
        "restore", "FILE", summary: "Makes a backup the store, under a new store id. The daemon must be stopped.",
        flags: Flag.store + [.force],
        action: .blocking { input in
            _ = try File(reading: input.operands[0])
            let folder = try DataFolder(
                input.localFolder(mustHaveStore: false, otherwise: "Restore it with psql or pg_restore."))
            guard input.has(.force) || !folder.hasStore else {
                throw Exit(.failure, "\(folder.path) has a store. Use --force to replace it.")
            }
            let progress = Progress()
            defer { progress.clear() }
            let copy = try Backup.restore(Path.resolve(input.operands[0]), to: folder) {
                progress.show("Copying", done: $0, of: $1)
            }
            progress.clear()
            Output(input).line("Restored \(copy.summary), to \(folder.path.printable).")
        })

    static let verify = Subcommand(
        "verify", summary: "Checks the whole store, and names what is damaged.", flags: Flag.store,
        action: .blocking { input in
            let (verification, structural): (Verification, [String])
            if let database = try Configuration(input.source).database {
                (verification, structural) = (
                    try Verification(showingProgressOf: PostgresReader(database, snapshot: true)), []
                )
            } else {
                let reader = try SQLiteReader(path: DataFolder.databasePath(in: input.localFolder(otherwise: "")))
                (verification, structural) = (
                    try Verification(showingProgressOf: reader), try reader.structuralDamage()
                )
            }
            let damage = verification.damage + structural
            guard damage.isEmpty else {
                throw Exit(.failure, (["The store is damaged."] + damage).joined(separator: "\n"))
            }
            Output(input).line("The store is sound: \(verification.summary).")
        })

    static let migrate = Subcommand(
        "migrate", summary: "Moves a stopped SQLite store to PostgreSQL.", flags: [.target, .schema] + Flag.store,
        action: .blocking { input in
            let schema = try input.value(.schema, DatabaseAddress.schemaExpectation) {
                DatabaseAddress.isSchema($0) ? $0 : nil
            }
            let read = { DatabaseAddress(url: $0, schema: schema ?? DatabaseAddress.defaultSchema) }
            guard let target = try input.value(.target, DatabaseAddress.expectation, read: read) else {
                throw input.misuse("--to is missing.")
            }
            let folder = try DataFolder(
                input.localFolder(otherwise: "To move an SQLite store, name its folder with --data-dir alone."))
            let source = try SQLiteReader(path: folder.databasePath)
            let verification = try Verification(showingProgressOf: source)
            if let problem = verification.damage.first {
                throw Exit(.failure, "The store is damaged, and is not migrated. \(problem)")
            }

            let (writer, reader) = (try PostgresWriter(target), try PostgresReader(target))
            try Transfer.requireEmpty(reader)
            guard try writer.tryToLead(advertising: "") else {
                throw Exit(.failure, "A daemon is serving \(target). Stop it, and name an empty schema.")
            }
            // Marked first, so that no crash can leave two stores that would both be served.
            try folder.mark(migratedTo: "\(target), schema \(target.schema)")
            let (progress, size) = (Progress(), Path.size(of: folder.databasePath))
            defer { progress.clear() }
            try Transfer.copy(from: source, to: writer, readingBack: reader, lineage: writer.lineage()) {
                progress.show("Copying", done: $0, of: size)
            }
            progress.clear()
            let advice = target.schema == DatabaseAddress.defaultSchema ? "" : ", and store.schema to \(target.schema)"
            Output(input).line(
                "Migrated \(verification.summary), and read them back. Now set store.url to \(target)\(advice).")
        })
}
