import BusbarEngine
import BusbarFeeds
import BusbarJSON
import BusbarProtocol

/// Turns the messages of one input socket into commands: as requests, or by a foreign feed's mapping.
struct MessageDecoder {
    private let framing: Framing
    private let foreign: (translator: FeedTranslator, feed: Input.Feed)?

    /// `nil` stands for `listen.push`.
    init(_ subscription: Subscription?) {
        framing = subscription?.connection.kind == .sub ? .usual : Framing(frame: nil, cut: .never)
        foreign = subscription?.mapping.map { (FeedTranslator($0), Input.Feed($0)) }
    }

    /// How many sequence numbers have been skipped since the last call.
    func takeMissed() -> UInt64 { foreign.map { exchange(&$0.translator.missed, with: 0) } ?? 0 }

    func decode(_ frames: [Bytes], from credential: Credential, at time: Timestamp, into inputs: inout [Input]) {
        guard let (translator, feed) = foreign else {
            let command = Result { () throws(Fault) in FeedCommand(try request(in: frames)) }
            return inputs.append(Input(command: command, credential: credential, origin: nil))
        }
        translator.translate(frames, received: time) { command, excerpt in
            inputs.append(
                Input(command: command, credential: credential, origin: Input.Origin(excerpt: excerpt, feed: feed)))
        }
    }

    private func request(in frames: [Bytes]) throws(Fault) -> Request {
        let body = framing.frames(of: frames).last ?? Bytes()
        var request: Request
        // It keeps the whole frame in memory, with any topic that was cut off.
        do { request = try Request(parsing: body, holding: (frames.last?.count ?? 0) - body.count) } catch {
            throw error.fault
        }
        guard !request.command.isBusCommand else {
            throw Fault(.unknownCommand, "\(request.command) needs the commands socket, since it has an answer.")
        }
        request.waitsForFlow = false
        return request
    }
}
