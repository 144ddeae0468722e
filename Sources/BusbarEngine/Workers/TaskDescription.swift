import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// What a worker is told of a command.
final class TaskDescription {
    private(set) var request: Request
    /// `nil` if the entity does not exist.
    private(set) var state: EncodedState?
    private(set) var version: Int64
    /// The name of the listed client whose command it is, or nothing.
    let sender: Bytes
    /// Set for a follow-up, a timer or a schedule's firing.
    let followUp: FollowUp?
    /// Set for a batch's command. Any other has the time of its hand-out.
    let time: Timestamp?

    init(request: Request, state: EncodedState?, version: Int64, sender: Bytes, followUp: FollowUp?, time: Timestamp?) {
        self.time = time
        self.request = request
        self.state = state
        self.version = version
        self.sender = sender
        self.followUp = followUp
    }

    var hasView: Bool { state?.hidden.isEmpty == false }
    /// The entity's view, on loan.
    var view: Bytes { state?.view.unowned ?? Bytes() }

    func replaceState(with state: EncodedState?, version: Int64) { (self.state, self.version) = (state, version) }

    func replaceData(with data: RawJSON) { request.data = data }

    /// `handOuts` counts this one too.
    func append(
        token: Bytes, handOuts: Int, time: Timestamp, expires: Timestamp?, for worker: Client, to list: inout Buffer
    ) {
        list.element()
        list.append("{")
        list.member("task", string: token)
        list.member("id", string: request.id.unowned)
        list.member("command", string: request.command.text.unowned)
        list.member("key", string: request.key.unowned)
        if let followUp {
            list.member("data", json: RecordReader.data(of: followUp, for: worker))
        } else {
            list.member("data", json: request.data.text.unowned)
        }
        list.member("state", json: state?.whole.text ?? "null")
        if hasView { list.member("has_view", json: "true") }
        if let version = state?.schemaVersion, version != 1 { list.member("state_version", integer: Int64(version)) }
        list.member("version", integer: version)
        list.member("time", time: time)
        list.member("attempt", integer: (followUp?.attempts ?? 0) + Int64(handOuts))
        if !sender.isEmpty { list.member("client", string: sender) }
        if !request.meta.isEmpty { list.member("meta", json: request.meta) }
        if let expires { list.member("expires", time: expires) }
        if followUp?.isSchedule == false { list.member("follow_up", json: "true") }
        list.append("}")
    }
}
