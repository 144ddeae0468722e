import DinerDomain

/// The catalogue service's own wire format. Nothing outside this layer sees it.
enum CatalogueRequest: Codable {
    case venues
    case dishes(term: String, offset: Int, count: Int)
}

struct VenueDTO: Codable {
    let title: String
    let kitchen: String

    var domain: Restaurant { Restaurant(name: title, cuisine: kitchen) }
}

struct DishDTO: Codable {
    let title: String
    let venue: String
    let priceInCents: Int

    var domain: Dish { Dish(name: title, restaurant: venue, cents: priceInCents) }
}

struct HitsDTO: Codable {
    let hits: [DishDTO]
    let total: UInt32
}
