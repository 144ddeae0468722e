/// Random numbers that a seed reproduces (SplitMix64), for tests, simulations and load.
package struct SeededRandom: RandomNumberGenerator, Sendable {
    private var state: UInt64

    package init(seed: UInt64) {
        state = seed
    }

    package mutating func next() -> UInt64 {
        state &+= 0x9E37_79B9_7F4A_7C15
        let mixed = (state ^ state >> 30) &* 0xBF58_476D_1CE4_E5B9
        let again = (mixed ^ mixed >> 27) &* 0x94D0_49BB_1331_11EB
        return again ^ again >> 31
    }

    /// `true` once in so many times.
    package mutating func oneIn(_ times: Int) -> Bool { number(below: times) == 0 }

    package mutating func number(below limit: Int) -> Int { Int.random(in: 0..<limit, using: &self) }
}
