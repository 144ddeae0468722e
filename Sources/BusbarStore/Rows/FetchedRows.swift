import BusbarJSON

/// The rows that a local store is fetching for the next commands.
///
/// Each was missing from the cache when it was asked for, so the store had its latest value. That stays true until it
/// enters the cache, and then it is forgotten here.
struct FetchedRows {
    private var fetch: RowFetch?
    /// Where in the fetch each row is, by its fingerprint.
    private var places = FingerprintTable()

    @inline(__always)
    func has(_ fingerprint: UInt32) -> Bool { places[fingerprint] != nil }

    /// Gives up the last fetch, and starts one for those of the keys that the cache lacks.
    mutating func start(_ keys: [Bytes], missingFrom cache: RowCache, in store: any StoreReader) {
        fetch?.cancel()
        places.removeAll()
        let fingerprints = keys.map(cache.fingerprint)
        fingerprints.forEach(cache.prefetchIndex)
        var missing: [Bytes] = []
        for (key, fingerprint) in zip(keys, fingerprints) where !cache.mayHave(fingerprint) && !has(fingerprint) {
            places.insert(fingerprint, UInt32(missing.count))
            missing.append(key)
        }
        fetch = missing.isEmpty ? nil : RowFetch(keys: missing)
        fetch.map(store.begin)
    }

    /// Forgets a row, and returns what the store has for it if that has been read.
    @discardableResult
    mutating func take(_ key: Bytes, fingerprint: UInt32) -> Bytes?? {
        guard let fetch, let place = places[fingerprint] else { return nil }
        places.remove(fingerprint, place)
        return fetch.keys[Int(place)] == key ? fetch.value(at: Int(place)) : nil
    }
}
