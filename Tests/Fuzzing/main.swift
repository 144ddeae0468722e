import BusbarKit
import Glibc

// Built by `make fuzz`:  busbar-fuzz TARGET CORPUS_FOLDER [LIBFUZZER FLAGS]
// Built otherwise, it only runs each target on its seeds, so that the targets cannot rot.

#if FUZZING
    typealias Arguments = UnsafeMutablePointer<UnsafeMutablePointer<CChar>?>

    @_silgen_name("LLVMFuzzerRunDriver")
    func runDriver(
        _ count: UnsafeMutablePointer<Int32>, _ arguments: UnsafeMutablePointer<Arguments>,
        _ test: @convention(c) (UnsafeRawPointer?, Int) -> Int32
    ) -> Int32

    enum Chosen {
        static let target = Target(rawValue: CommandLine.arguments[1])!
    }

    for (index, seed) in Chosen.target.seeds.enumerated() {
        guard let file = fopen("\(CommandLine.arguments[2])/seed-\(index)", "w") else {
            fatalError("The corpus folder is missing.")
        }
        _ = seed.withUnsafeBytes { fwrite($0.baseAddress, 1, $0.count, file) }
        fclose(file)
    }
    var (count, arguments) = (CommandLine.argc - 1, CommandLine.unsafeArgv + 1)
    exit(
        runDriver(&count, &arguments) { start, size in
            Chosen.target.run(Bytes(copying: UnsafeRawBufferPointer(start: start, count: size)))
            return 0
        })
#else
    for target in Target.allCases { target.seeds.forEach(target.run) }
    print("fuzz-seeds: \(Target.allCases.count) passed, 0 failed")
#endif
