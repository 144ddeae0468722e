import DinerData
import Glibc

do {
    try CatalogueService.serve(on: CommandLine.arguments.dropFirst().first ?? "tcp://127.0.0.1:7460")
} catch {
    let message = "diner-catalogue: \(error)\nUsage: diner-catalogue [ENDPOINT]\n"
    write(STDERR_FILENO, message, message.utf8.count)
    exit(1)
}
