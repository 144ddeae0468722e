import BusbarJSON

/// Routes between plugins that know nothing of each other. One coordinator can hold others.
///
///     Coordinator {
///         orders.route(to: stock) { order, notice in … }
///         paymentFlow(orders, payments)
///     }
///
/// Routes are pure, and run before the commit: what they send commits with its cause and takes effect exactly once.
public struct Coordinator: Sendable {
    package let routes: [Route]

    package init(routes: [Route]) {
        self.routes = routes
    }

    /// A coordinator with no routes.
    public init() {
        routes = []
    }

    /// A coordinator with all the routes of those listed.
    public init(@Builder _ parts: () -> Coordinator) {
        self = parts()
    }

    /// Lets coordinators be listed, also under `if` and `for`.
    @resultBuilder
    public enum Builder {
        public static func buildBlock(_ parts: Coordinator...) -> Coordinator { buildArray(parts) }
        public static func buildArray(_ parts: [Coordinator]) -> Coordinator {
            Coordinator(routes: parts.flatMap(\.routes))
        }
        public static func buildOptional(_ part: Coordinator?) -> Coordinator { part ?? Coordinator() }
        public static func buildEither(first part: Coordinator) -> Coordinator { part }
        public static func buildEither(second part: Coordinator) -> Coordinator { part }
    }
}

extension Addressable {
    /// Turns each notice of this plugin into events for `target`. The closure gets the announcing entity's key.
    public func route<Target: Addressable>(
        to target: Target, _ follow: @escaping @Sendable (_ key: String, _ notice: Notice) -> [Send<Target.Event>]
    ) -> Coordinator {
        link(to: target, on: .notice) { key, notice, _ in follow(key, notice) }
    }

    /// Turns this plugin's refusal of a follow-up or timer into events for `target`. The closure gets the refusing
    /// entity's key and the event that it refused. A refusal of a client's own command goes to that client alone.
    /// A follow-up that gives up counts as refused, with the reason `gave_up`.
    public func routeRefusals<Target: Addressable>(
        to target: Target,
        _ follow: @escaping @Sendable (_ key: String, _ event: Event, _ refusal: Refusal) -> [Send<Target.Event>]
    ) -> Coordinator {
        link(to: target, on: .refusal) { key, event, refusal in refusal.map { follow(key, event, $0) } ?? [] }
    }

    private func link<Target: Addressable, Input: Decodable & Sendable>(
        to target: Target, on trigger: Route.Trigger,
        _ follow: @escaping @Sendable (String, Input, Refusal?) -> [Send<Target.Event>]
    ) -> Coordinator {
        let targetName = target.pluginName
        let route = Route(source: Route.End(self), target: Route.End(target), trigger: trigger) { cause, coders in
            let input: Input
            do {
                input = try coders.decoder.decode(Input.self, case: cause.name, data: cause.data, strict: false)
            } catch let error as JSONError where error.kind == .unknownCase {
                return []
            }
            var sends: [Outgoing] = []
            for send in follow(cause.key.string, input, cause.refusal) {
                var outgoing = try Outgoing(
                    send.event, plugin: targetName, key: Bytes(send.key), delay: send.delay, encoder: coders.encoder)
                outgoing.attempts = send.attempts
                outgoing.expires = send.expires
                if !send.meta.isEmpty {
                    outgoing.meta =
                        JSON.object(JSON.Object(send.meta.sorted(by: <).map { ($0.key, .string($0.value)) })).raw.text
                }
                sends.append(outgoing)
            }
            return sends
        }
        return Coordinator(routes: [route])
    }
}
