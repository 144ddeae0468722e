/// The first of the places that is not before some point, by a test that is true of exactly those which are.
@inline(__always)
package func partition(_ places: Range<Int>, isBefore: (Int) -> Bool) -> Int {
    var (low, high) = (places.lowerBound, places.upperBound)
    while low < high {
        let middle = (low &+ high) >> 1
        if isBefore(middle) { low = middle &+ 1 } else { high = middle }
    }
    return low
}
