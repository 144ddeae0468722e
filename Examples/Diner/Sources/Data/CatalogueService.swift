import BusbarKit
import Dispatch

/// The remote service that knows the restaurants and their dishes.
public enum CatalogueService {
    private static let venues = [
        VenueDTO(title: "Noodle Bar", kitchen: "Japanese"), VenueDTO(title: "Forno", kitchen: "Italian"),
        VenueDTO(title: "Tea Room", kitchen: "English"),
    ]
    private static let dishes = [
        ("Noodle Bar", ["Miso soup", "Noodle soup", "Fried noodles", "Green tea", "Rice cake"]),
        ("Forno", ["Tomato soup", "Bean soup", "Pizza", "Lasagne", "Almond cake"]),
        ("Tea Room", ["Black tea", "Mint tea", "Leek soup", "Pea soup", "Carrot cake", "Scone"]),
    ].flatMap { venue, titles in titles.map { DishDTO(title: $0, venue: venue, priceInCents: 200 + 50 * $0.count) } }

    /// Answers requests for as long as the process lives.
    public static func serve(on endpoint: String) throws -> Never {
        let socket = try RequestSocket(serving: endpoint)
        while true {
            if let request = try? socket.receive() {
                try socket.send(((try? answer(request)) ?? ["error": "bad request"]).description)
            }
        }
    }

    /// The endpoint of a service inside this process, which starts on first use, so that the diner needs no set-up.
    public static let embedded: String = {
        let endpoint = "inproc://catalogue"
        DispatchQueue(label: "catalogue").async { try? serve(on: endpoint) }
        return endpoint
    }()

    private static func answer(_ text: String) throws -> JSON {
        switch try JSON(parsing: text).decode(CatalogueRequest.self) {
        case .venues:
            return try JSON(encoding: venues)
        case .dishes(let term, let offset, let count):
            let hits = dishes.filter { dish in
                term.split(separator: " ").allSatisfy { dish.title.lowercased().contains($0) }
            }
            return try JSON(
                encoding: HitsDTO(
                    hits: Array(hits.dropFirst(max(offset, 0)).prefix(max(count, 0))), total: UInt32(hits.count)))
        }
    }
}
