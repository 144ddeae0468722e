import BusbarSoak
import Glibc

// busbar-simulate [COUNT [FIRST_SEED]]

let numbers = CommandLine.arguments.dropFirst().compactMap { UInt64($0) }
let (count, first) = (numbers.first ?? 300, numbers.dropFirst().first ?? 1)
var (failures, changes): (UInt64, Int64) = (0, 0)

for seed in first..<first + count {
    var problems: [String]
    do {
        let simulation = try Simulation(seed: seed)
        try simulation.run()
        problems = simulation.world.checker.examples
        changes += simulation.world.checker.head
        changes += try SharingTrial(seed: seed).run() + LinkTrial(seed: seed).run() + OrderTrial(seed: seed).run()
        if seed % 20 == 0 {
            let again = try Simulation(seed: seed)
            try again.run()
            if again.world.transcript != simulation.world.transcript {
                problems.append("The seed does not reproduce its run.")
            }
        }
    } catch {
        problems = ["\(error)"]
    }
    guard let problem = problems.first else { continue }
    failures += 1
    print("Seed \(seed) fails; run it alone with: busbar-simulate 1 \(seed)\n  \(problem)")
}
print("The seeds made \(changes) changes.\nsimulation: \(count - failures) passed, \(failures) failed")
exit(failures == 0 ? 0 : 1)
