import Busbar
import DinerData

/// `[plugins.order]`
struct OrderSettings: Decodable {
    /// A JSON file of prices. Without it the menu is tea and cake.
    let menu: String?
    let patience: Milliseconds?

    enum CodingKeys: String, CodingKey {
        case menu = "menu_file"
        case patience = "unpaid_ms"
    }
}

/// `[plugins.payment]`
struct PaymentSettings: Decodable {
    let gateway: DemoGateway.Behaviour?
    let delay: Milliseconds?

    enum CodingKeys: String, CodingKey {
        case gateway
        case delay = "delay_ms"
    }
}

/// `[plugins.search]`
struct SearchSettings: Decodable {
    /// The endpoint of a `diner-catalogue`. Without it the catalogue runs inside the daemon.
    let catalogue: String?
    /// Without it the cache is in memory.
    let cache: String?

    enum CodingKeys: String, CodingKey {
        case catalogue
        case cache = "cache_file"
    }
}

/// `[plugins.agenda]`
struct AgendaSettings: Decodable {
    let lead: Milliseconds?
    /// A JSON file of the leads that people have chosen.
    let leads: String?

    enum CodingKeys: String, CodingKey {
        case lead = "remind_ms"
        case leads = "leads_file"
    }
}
