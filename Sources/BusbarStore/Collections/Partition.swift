/// The first of the places that is not before some point, by a test that is true of exactly those which are.
@inline(__always)
package func partition(_ places: Range<Int>, isBefore: (Int) -> Bool) -> Int {
    var (low, count) = (places.lowerBound, places.count)
    // The test's result only moves `low`, so the processor has no jump to guess.
    while count > 0 {
        let half = count >> 1
        low &+= (count &- half) & (isBefore(low &+ half) ? -1 : 0)
        count = half
    }
    return low
}
