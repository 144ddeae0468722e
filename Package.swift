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
    // Plugins are kept out of `package` declarations, so that they prove the public API enough.
    .target(
        name: name, dependencies: dependencies, path: folder.map { "Sources/\($0)" }, packageAccess: folder == nil,
        swiftSettings: inlineAsync + (folder == nil ? unchecked : []),
        linkerSettings: linking)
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

let package = Package(
    name: "Busbar",
    products: [
        .executable(name: "busbar", targets: ["BusbarMain"]),
        .library(name: "Busbar", targets: ["Busbar"]),
        .library(name: "BusbarKit", targets: ["BusbarKit"]),
        .library(name: "BusbarTesting", targets: ["BusbarTesting"]),
        .library(name: "BusbarClient", targets: ["BusbarClient"]),
        .library(name: "BusbarPlugins", targets: ["CounterPlugin", "KVPlugin", "LeasePlugin"]),
    ],
    targets: [
        system("CBusbarZeroMQ", debian: "libzmq3-dev"),
        system("CBusbarSQLite", debian: "libsqlite3-dev"),
        system("CBusbarPostgres", debian: "libpq-dev"),
        system("CBusbarSodium", debian: "libsodium-dev"),
        system("CBusbarXXHash", debian: "libxxhash-dev"),
        system("CBusbarSystemd", debian: "libsystemd-dev"),
        system("CBusbarHTTP", debian: "libmicrohttpd-dev"),
        system("CBusbarZlib", debian: "zlib1g-dev"),
        system("CBusbarMessagePack", debian: "libmpack-dev"),
        system("CBusbarCBOR", debian: "libcbor-dev"),
        system("CBusbarLinux", debian: "libc6-dev"),
        .target(name: "CBusbarMemory", path: "Sources/C/CBusbarMemory"),
        .target(name: "CBusbarTOML", path: "Sources/C/CBusbarTOML", linkerSettings: [.linkedLibrary("tomlplusplus")]),

        .target(name: "CBusbarZones", path: "Sources/C/CBusbarZones", linkerSettings: [.linkedLibrary("cctz")]),
        .target(name: "CBusbarPeerHooks", path: "Sources/C/CBusbarPeerHooks"),

        module("BusbarJSON"),
        module("BusbarKit", ["BusbarJSON"]),
        module("BusbarProtocol", ["BusbarJSON"]),
        module("CounterPlugin", in: "Plugins/Counter", ["BusbarKit"]),
        module("KVPlugin", in: "Plugins/KV", ["BusbarKit"]),
        module("LeasePlugin", in: "Plugins/Lease", ["BusbarKit"]),
        module("BusbarStore", ["BusbarJSON", "CBusbarMemory", "CBusbarSodium", "CBusbarXXHash"]),
        module("BusbarCron", ["BusbarJSON", "CBusbarZones"]),
        module("BusbarEngine", ["BusbarCron", "BusbarJSON", "BusbarKit", "BusbarProtocol", "BusbarStore"]),
        module("BusbarFeeds", ["BusbarJSON", "BusbarProtocol", "CBusbarCBOR", "CBusbarMessagePack", "CBusbarZlib"]),
        module("BusbarSystem", ["BusbarJSON", "CBusbarLinux"]),
        module("BusbarZeroMQ", ["BusbarJSON", "CBusbarZeroMQ"]),
        module("BusbarSQLite", ["BusbarJSON", "BusbarStore", "BusbarSystem", "CBusbarSQLite"]),
        module("BusbarPostgres", ["BusbarJSON", "BusbarStore", "BusbarSystem", "CBusbarPostgres"]),
        .target(name: "BusbarDashboard", exclude: ["site"]),
        module(
            "BusbarDaemon",
            [
                "BusbarEngine", "BusbarFeeds", "BusbarJSON", "BusbarKit", "BusbarPostgres", "BusbarProtocol",
                "BusbarSQLite",
                "BusbarStore", "BusbarSystem", "BusbarZeroMQ", "BusbarDashboard", "CBusbarHTTP", "CBusbarLinux",
                "CBusbarPeerHooks", "CBusbarSodium", "CBusbarSystemd", "CBusbarTOML",
            ], linking: allocator),
        module("BusbarClient", ["BusbarJSON", "BusbarKit", "BusbarProtocol", "BusbarSystem", "BusbarZeroMQ"]),
        module("BusbarSoak", ["BusbarJSON", "BusbarSystem", "BusbarZeroMQ"]),
        module(
            "Busbar",
            [
                "BusbarClient", "BusbarCron", "BusbarDaemon", "BusbarFeeds", "BusbarJSON", "BusbarKit",
                "BusbarPostgres",
                "BusbarProtocol",
                "BusbarSoak", "BusbarSQLite", "BusbarStore", "BusbarSystem", "BusbarZeroMQ", "CBusbarLinux",
                "CounterPlugin",
                "KVPlugin", "LeasePlugin",
            ]),
        program("BusbarMain", ["Busbar"]),

        program("busbar-testbed", in: "Tests/Testbed", ["Busbar"]),
        program(
            "busbar-simulate", in: "Tests/Simulation", ["BusbarEngine", "BusbarSoak", "CounterPlugin", "KVPlugin"],
            isInside: true),
        program(
            "busbar-fuzz", in: "Tests/Fuzzing",
            ["BusbarCron", "BusbarEngine", "BusbarFeeds", "BusbarZeroMQ", "CounterPlugin", "KVPlugin", "LeasePlugin"],
            isInside: true),
        module(
            "BusbarTesting",
            ["BusbarEngine", "BusbarJSON", "BusbarKit", "BusbarProtocol", "BusbarStore", "BusbarSystem"]),

        tests(
            "BusbarTests",
            ["BusbarClient", "BusbarDaemon", "BusbarMain", "BusbarSoak", "BusbarTesting", "CounterPlugin", "KVPlugin"]),
        tests("PluginTests", ["BusbarTesting", "CounterPlugin", "KVPlugin", "LeasePlugin"], exclude: ["Snapshots"]),
    ],
    cxxLanguageStandard: .cxx17
)
