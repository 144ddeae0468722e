// swift-tools-version: 6.2

import PackageDescription

/// With this, a use case that does not suspend runs inline on the engine's thread.
let inlineAsync: [SwiftSetting] = [.enableUpcomingFeature("NonisolatedNonsendingByDefault")]

/// Checking exclusive access at run time takes a tenth of a command's time. Debug builds, and so the tests, still
/// check.
let unchecked: [SwiftSetting] = [.unsafeFlags(["-enforce-exclusivity=unchecked"], .when(configuration: .release))]

/// libzmq's thread frees the replies that the engine's has made, which glibc's allocator does under a lock that both
/// want. Debug builds keep glibc's, since the sanitizers cannot work with jemalloc.
let allocator: [LinkerSetting] = [.linkedLibrary("jemalloc", .when(configuration: .release))]

func system(_ name: String, debian package: String) -> Target {
    .systemLibrary(name: name, path: "Sources/C/\(name)", providers: [.apt([package])])
}

func module(
    _ name: String, in folder: String? = nil, _ dependencies: [Target.Dependency] = [], linking: [LinkerSetting] = []
) -> Target {
    // Plugins and the example are kept out of `package` declarations, so that they prove the public API enough.
    .target(
        name: name, dependencies: dependencies, path: folder.map { "Sources/\($0)" }, packageAccess: folder == nil,
        swiftSettings: inlineAsync + (folder == nil ? unchecked : []), linkerSettings: linking)
}

func program(_ name: String, in folder: String? = nil, _ dependencies: [Target.Dependency], isInside: Bool = false)
    -> Target
{
    .executableTarget(
        name: name, dependencies: dependencies, path: folder, packageAccess: isInside, swiftSettings: inlineAsync)
}

func tests(_ name: String, _ dependencies: [Target.Dependency], exclude: [String] = []) -> Target {
    .testTarget(name: name, dependencies: dependencies, exclude: exclude, swiftSettings: inlineAsync)
}

let diner: [Target.Dependency] = [
    "DinerAccount", "DinerAgenda", "DinerData", "DinerDomain", "DinerFlows", "DinerOrder", "DinerPayment",
    "DinerSearch", "DinerStock",
]

let package = Package(
    name: "Busbar",
    products: [
        .executable(name: "busbar", targets: ["BusbarMain"]),
        .executable(name: "diner", targets: ["DinerMain"]),
        .executable(name: "diner-catalogue", targets: ["DinerCatalogue"]),
        .library(name: "Busbar", targets: ["Busbar"]),
        .library(name: "BusbarKit", targets: ["BusbarKit"]),
        .library(name: "BusbarTesting", targets: ["BusbarTesting"]),
        .library(name: "BusbarClient", targets: ["BusbarClient"]),
        .library(name: "BusbarPlugins", targets: ["CounterPlugin", "KVPlugin", "LeasePlugin"]),
    ],
    targets: [
        system("CZeroMQ", debian: "libzmq3-dev"),
        system("CSQLite", debian: "libsqlite3-dev"),
        system("CPostgres", debian: "libpq-dev"),
        system("CSodium", debian: "libsodium-dev"),
        system("CXXHash", debian: "libxxhash-dev"),
        system("CSystemd", debian: "libsystemd-dev"),
        system("CHTTP", debian: "libmicrohttpd-dev"),
        system("CLinux", debian: "libc6-dev"),
        .systemLibrary(name: "CPrefetch", path: "Sources/C/CPrefetch"),
        .target(name: "CTOML", path: "Sources/C/CTOML", linkerSettings: [.linkedLibrary("tomlplusplus")]),

        module("BusbarJSON"),
        module("BusbarKit", ["BusbarJSON"]),
        module("BusbarProtocol", ["BusbarJSON"]),
        module("CounterPlugin", in: "Plugins/Counter", ["BusbarKit"]),
        module("KVPlugin", in: "Plugins/KV", ["BusbarKit"]),
        module("LeasePlugin", in: "Plugins/Lease", ["BusbarKit"]),
        module("BusbarStore", ["BusbarJSON", "CPrefetch", "CSodium", "CXXHash"]),
        module("BusbarEngine", ["BusbarJSON", "BusbarKit", "BusbarProtocol", "BusbarStore"]),
        module("BusbarSystem", ["BusbarJSON", "CLinux"]),
        module("ZeroMQ", ["BusbarJSON", "CZeroMQ"]),
        module("BusbarSQLite", ["BusbarJSON", "BusbarStore", "BusbarSystem", "CSQLite"]),
        module("BusbarPostgres", ["BusbarJSON", "BusbarStore", "BusbarSystem", "CPostgres"]),
        .target(name: "Dashboard", exclude: ["site"]),
        module(
            "BusbarDaemon",
            [
                "BusbarEngine", "BusbarJSON", "BusbarKit", "BusbarPostgres", "BusbarProtocol", "BusbarSQLite",
                "BusbarStore",
                "BusbarSystem", "ZeroMQ", "Dashboard", "CHTTP", "CLinux", "CSodium", "CSystemd", "CTOML",
            ], linking: allocator),
        module("BusbarClient", ["BusbarJSON", "BusbarKit", "BusbarProtocol", "BusbarSystem", "ZeroMQ"]),
        module("BusbarSoak", ["BusbarJSON", "BusbarSystem", "ZeroMQ"]),
        module(
            "Busbar",
            [
                "BusbarClient", "BusbarDaemon", "BusbarJSON", "BusbarKit", "BusbarPostgres", "BusbarProtocol",
                "BusbarSoak",
                "BusbarSQLite", "BusbarStore", "BusbarSystem", "ZeroMQ", "CounterPlugin", "KVPlugin", "LeasePlugin",
            ]),
        program("BusbarMain", ["Busbar"]),

        module("DinerDomain", in: "Diner/Domain"),
        module("DinerData", in: "Diner/Data", ["BusbarKit", "DinerDomain", "CSodium", "CZeroMQ"]),
        module("DinerAccount", in: "Diner/Plugins/Account", ["BusbarKit", "DinerDomain"]),
        module("DinerAgenda", in: "Diner/Plugins/Agenda", ["BusbarKit"]),
        module("DinerOrder", in: "Diner/Plugins/Order", ["BusbarKit", "DinerDomain"]),
        module("DinerPayment", in: "Diner/Plugins/Payment", ["BusbarKit", "DinerDomain"]),
        module("DinerSearch", in: "Diner/Plugins/Search", ["BusbarKit", "DinerDomain"]),
        module("DinerStock", in: "Diner/Plugins/Stock", ["BusbarKit", "DinerDomain"]),
        module(
            "DinerFlows", in: "Diner/Flows", ["BusbarKit", "DinerOrder", "DinerPayment", "DinerSearch", "DinerStock"]),
        program("DinerMain", in: "Sources/Diner/Main", ["Busbar"] + diner),
        program("DinerCatalogue", in: "Sources/Diner/Catalogue", ["DinerData"]),

        program("busbar-testbed", in: "Tests/Testbed", ["Busbar"]),
        program(
            "busbar-simulate", in: "Tests/Simulation", ["BusbarEngine", "BusbarSoak", "CounterPlugin", "KVPlugin"],
            isInside: true),
        program(
            "busbar-fuzz", in: "Tests/Fuzzing", ["BusbarEngine", "CounterPlugin", "KVPlugin", "LeasePlugin"],
            isInside: true),
        module(
            "BusbarTesting",
            ["BusbarEngine", "BusbarJSON", "BusbarKit", "BusbarProtocol", "BusbarStore", "BusbarSystem"]),

        tests(
            "BusbarTests",
            ["BusbarClient", "BusbarDaemon", "BusbarMain", "BusbarSoak", "BusbarTesting", "CounterPlugin", "KVPlugin"]),
        tests("DinerTests", ["BusbarTesting"] + diner),
        tests("PluginTests", ["BusbarTesting", "CounterPlugin", "KVPlugin", "LeasePlugin"], exclude: ["Snapshots"]),
    ],
    cxxLanguageStandard: .cxx17
)
