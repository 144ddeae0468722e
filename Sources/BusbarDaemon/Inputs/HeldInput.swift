import BusbarEngine
import BusbarJSON
import BusbarProtocol
import BusbarSystem

/// A command that gets no reply, from when it has been read until it has an outcome.
struct HeldInput {
    var request: Request
    /// A feed's `key_field` and the data without it, until it is known whether the command has such an argument.
    var keyField: (name: String, dataWithout: RawJSON)?
    let credential: Credential
    let keepsOnlyLatest: Bool
    /// The uptime at which it was read.
    let arrival: Int64

    /// The request as its sender would write it now: the time that it has been held counts toward its expiry and age.
    var agedRequest: Request {
        guard request.expiresMilliseconds != nil || request.ageMilliseconds != nil else { return request }
        let held = max(SystemClock.uptime - arrival, 0) / 1000
        var aged = request
        aged.ageMilliseconds = request.ageMilliseconds.map { min($0, .max - held) + held }
        aged.expiresMilliseconds = request.expiresMilliseconds.map { $0 - held }
        if let left = aged.expiresMilliseconds, left <= 0 {
            (aged.expires, aged.expiresMilliseconds) = (SystemClock.time + .milliseconds(left - 1), nil)
        }
        return aged
    }
}
