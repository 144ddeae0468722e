import BusbarJSON

/// The limits that the wire protocol states.
package enum Limit {
    package static let bodyBytes = 1 << 20
    package static let stateBytes = 1 << 20
    package static let frameBytes = 8 << 20
    /// All the frames of one message, with what libzmq spends on each.
    package static let messageBytes = 24 << 20
    /// The messages that are still arriving on one socket.
    package static let arrivingBytes = 96 << 20
    package static let connections = 12_000
    package static let nesting = 64
    package static let envelopeFrames = 16
    package static let keyBytes = 200
    package static let idBytes = 128
    package static let metaBytes = 1024
    package static let contextBytes = 64 << 10
    package static let attempts = 1_000_000

    package static let commandsBehindEntity = 10_000
    package static let waitingBytes = 128 << 20
    package static let waitingBusBytes = 32 << 20
    package static let unfinishedFollowUps = 1_000_000
    package static let flowSteps = 10_000
    package static let crashes = 3
    package static let consumers = 10_000
    /// All that one command commits: its arguments, state, view, notices, result and follow-ups.
    package static let outcomeBytes = 16 << 20
    package static let unreadBytesPerConnection = 32 << 20
    package static let unreadBytes = 256 << 20
    package static let useCaseTime = Duration.seconds(30)
    /// How long a retry may have been on its way. Its `age_ms` was true when it left.
    package static let retryTransit = Duration.seconds(1)
    package static let flowWait = Duration.seconds(30)

    package static let links = 256
    package static let linkCrossings = 8
    package static let groups = 1000
    package static let batchCommands = 1000
    package static let topics = 64
    package static let conditions = 16
    package static let conditionValues = 1000
    package static let orderValueBytes = 64 << 10
    package static let countGroups = 10_000
    package static let searchTime = Duration.seconds(30)
    package static let indexes = 64
    package static let indexFields = 4
    package static let unfinishedErasures = 10_000

    package static let defaultPageItems = 100
    package static let pageItems = 10_000
    package static let pageBytes = 4 << 20
    package static let waitMilliseconds = 60_000

    /// As `bus.describe` gives them.
    package static var json: JSON {
        [
            "body_bytes": JSON(bodyBytes), "state_bytes": JSON(stateBytes), "frame_bytes": JSON(frameBytes),
            "message_bytes": JSON(messageBytes), "arriving_bytes": JSON(arrivingBytes),
            "connections": JSON(connections),
            "outcome_bytes": JSON(outcomeBytes), "nesting": JSON(nesting), "envelope_frames": JSON(envelopeFrames),
            "key_bytes": JSON(keyBytes), "id_bytes": JSON(idBytes), "meta_bytes": JSON(metaBytes),
            "commands_behind_entity": JSON(commandsBehindEntity), "waiting_bytes": JSON(waitingBytes),
            "unfinished_follow_ups": JSON(unfinishedFollowUps), "flow_steps": JSON(flowSteps),
            "consumers": JSON(consumers), "unread_bytes_per_connection": JSON(unreadBytesPerConnection),
            "unread_bytes": JSON(unreadBytes), "use_case_ms": JSON(useCaseTime.milliseconds),
            "page_items": JSON(pageItems), "page_bytes": JSON(pageBytes), "wait_ms": JSON(waitMilliseconds),
        ]
    }
}

/// The versions that this build speaks and is.
package enum Version {
    package static let wireProtocol = 1
    package static let release = "0.2.0"
}
