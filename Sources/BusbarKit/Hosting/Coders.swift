import BusbarJSON

/// What one thread needs to turn a plugin's values into JSON and back.
package final class Coders {
    package let decoder: ValueDecoder
    package let encoder: ValueEncoder
    /// The JSON of the verdict that is being made: its notices, state, view and result, end to end.
    var verdict = Buffer()
    var recycler = Recycler()

    /// Those that serve command after command should say so.
    package init(areReused: Bool = false) {
        decoder = ValueDecoder(isReused: areReused)
        encoder = ValueEncoder(isReused: areReused)
    }

    /// Appends a value to `verdict`, and returns where it lies.
    @inline(__always)
    func append(_ value: some Encodable) throws(JSONError) -> Range<Int> {
        let start = verdict.count
        try encoder.append(value, to: &verdict)
        return start..<verdict.count
    }
}
