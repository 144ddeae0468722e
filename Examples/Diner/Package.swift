// swift-tools-version: 6.2

import PackageDescription

/// With this, a use case that does not suspend runs inline on the engine's thread.
let inlineAsync: [SwiftSetting] = [.enableUpcomingFeature("NonisolatedNonsendingByDefault")]

let kit = Target.Dependency.product(name: "BusbarKit", package: "Busbar")

func module(_ name: String, in folder: String, _ dependencies: [Target.Dependency] = []) -> Target {
    .target(name: name, dependencies: dependencies, path: "Sources/\(folder)", swiftSettings: inlineAsync)
}

func program(_ name: String, in folder: String, _ dependencies: [Target.Dependency]) -> Target {
    .executableTarget(name: name, dependencies: dependencies, path: "Sources/\(folder)", swiftSettings: inlineAsync)
}

let layers: [Target.Dependency] = [
    "DinerAccount", "DinerAgenda", "DinerData", "DinerDomain", "DinerFlows", "DinerOrder", "DinerPayment",
    "DinerSearch", "DinerStock",
]

let package = Package(
    name: "Diner",
    products: [
        .executable(name: "diner", targets: ["DinerMain"]),
        .executable(name: "diner-catalogue", targets: ["DinerCatalogue"]),
    ],
    dependencies: [.package(name: "Busbar", path: "../..")],
    targets: [
        .systemLibrary(name: "CSodium", path: "Sources/C/CSodium", providers: [.apt(["libsodium-dev"])]),
        .systemLibrary(name: "CZeroMQ", path: "Sources/C/CZeroMQ", providers: [.apt(["libzmq3-dev"])]),

        module("DinerDomain", in: "Domain"),
        module("DinerData", in: "Data", [kit, "DinerDomain", "CSodium", "CZeroMQ"]),
        module("DinerAccount", in: "Plugins/Account", [kit, "DinerDomain"]),
        module("DinerAgenda", in: "Plugins/Agenda", [kit, "DinerDomain"]),
        module("DinerOrder", in: "Plugins/Order", [kit, "DinerDomain"]),
        module("DinerPayment", in: "Plugins/Payment", [kit, "DinerDomain"]),
        module("DinerSearch", in: "Plugins/Search", [kit, "DinerDomain"]),
        module("DinerStock", in: "Plugins/Stock", [kit, "DinerDomain"]),
        module("DinerFlows", in: "Flows", [kit, "DinerOrder", "DinerPayment", "DinerSearch", "DinerStock"]),
        program("DinerMain", in: "Main", [.product(name: "Busbar", package: "Busbar")] + layers),
        program("DinerCatalogue", in: "Catalogue", ["DinerData"]),

        .testTarget(
            name: "DinerTests", dependencies: [.product(name: "BusbarTesting", package: "Busbar")] + layers,
            path: "Tests", swiftSettings: inlineAsync),
    ]
)
