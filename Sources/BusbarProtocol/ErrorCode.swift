/// The kinds of error that this version sends.
package enum ErrorCode: String, CaseIterable, Sendable {
    case badJSON = "bad_json"
    case badRequest = "bad_request"
    case tooLarge = "too_large"
    case unknownCommand = "unknown_command"
    case badData = "bad_data"
    case forbidden
    case expired
    case idReused = "id_reused"
    case idExpired = "id_expired"
    case conflict
    case refused
    case notFound = "not_found"
    case gone
    case busy
    case outOfOrder = "out_of_order"
    case unavailable
    case `internal`
    case notLeader = "not_leader"
    case unknownOutcome = "unknown_outcome"

    /// Whether the same request may succeed if it is sent again.
    package var isRetryable: Bool {
        switch self {
        case .busy, .outOfOrder, .unavailable, .internal, .notLeader, .unknownOutcome: true
        default: false
        }
    }
}
