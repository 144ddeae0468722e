import BusbarTesting
import DinerData
import DinerDomain
import FoundationEssentials
import Testing

@testable import DinerAccount
@testable import DinerAgenda
@testable import DinerOrder
@testable import DinerPayment
@testable import DinerSearch
@testable import DinerStock

struct AccountTests {
    let plugin = AccountPlugin(environment: World())
    let member = AccountPlugin.State(passwordHash: "87654321", displayName: "T4")

    @Test func `registering keeps a hash that the view hides`() async {
        await Scenario(plugin).when(.register(password: "12345678", displayName: "T4"))
            .then(.init(passwordHash: "87654321", displayName: "T4", signedIn: true)).then(view: [
                "displayName": "T4", "signedIn": true,
            ])
    }

    @Test func `registering refuses a short password and a taken name`() async {
        await Scenario(plugin).when(.register(password: "short", displayName: "")).then(refused: "weak_password")
        await Scenario(plugin, given: member).when(.register(password: "12345678", displayName: "")).then(
            refused: "taken")
    }

    @Test func `logging in takes the right password`() async {
        await Scenario(plugin, given: member).when(.logIn(password: "wrong")).then(refused: "wrong_password")
            .when(.logIn(password: "12345678"), .signOut).then(effects: [.signedIn(true), .signedIn(false)])
    }

    @Test func `renaming is for those who are signed in`() async {
        await Scenario(plugin, given: member).when(.rename(displayName: "T5")).then(refused: "signed_out")
            .when(.logIn(password: "12345678"), .rename(displayName: "T5")).then(view: [
                "displayName": "T5", "signedIn": true,
            ])
    }

    @Test func `the real hasher tells passwords apart`() async throws {
        let hasher = try SodiumHasher()
        let hash = try await hasher.hash("correct horse")
        #expect(
            await [hasher.matches("correct horse", hash: hash), hasher.matches("other", hash: hash)] == [true, false])
    }
}

struct StockTests {
    let plugin = StockPlugin(environment: World())

    @Test func `only what is on the menu is restocked`() async {
        await Scenario(plugin, key: "tea").when(.restock(quantity: 3)).then(.init(available: 3))
        await Scenario(plugin, key: "gin").when(.restock(quantity: 3)).then(refused: "unknown_sku")
    }

    @Test func `no more is reserved than is available`() async {
        await Scenario(plugin, given: .init(available: 3)).when(.reserve(order: "o", quantity: 4)).then(
            refused: "short"
        )
        .when(.reserve(order: "o", quantity: 3), .release(quantity: 1)).then(.init(available: 1))
    }
}

struct OrderTests {
    let plugin = OrderPlugin(environment: World(), patience: .seconds(60))
    let tea = OrderItem(sku: "tea", quantity: 2)

    @Test func `placing prices the order, joins its lines and starts the clock`() async {
        await Scenario(plugin).when(.place(customer: "c", items: [tea, tea])).then(
            .init(customer: "c", cents: 1000, items: ["tea": 4])
        )
        .then(notices: [.needed(sku: "tea", quantity: 4)]).then(timers: [
            .set("unpaid", .fail(reason: "unpaid"), after: .seconds(60))
        ])
        .when(.place(customer: "c", items: [tea])).then(refused: "exists")
    }

    @Test func `an unknown sku, an empty order and an absent one are refused`() async {
        await Scenario(plugin).when(.place(customer: "c", items: [OrderItem(sku: "gin", quantity: 1)])).then(
            refused: "unknown_sku"
        )
        .when(.place(customer: "c", items: [])).then(refused: "item_count").when(.cancel).then(refused: "no_order")
    }

    @Test func `a confirmed order is prepared and then delivered`() async {
        await Scenario(plugin, given: .init(status: .confirmed)).when(.deliver).then(refused: "wrong_status")
            .when(.prepare, .deliver).then(.init(status: .delivered)).when(.cancel).then(refused: "wrong_status")
    }

    @Test func `what reaches a cancelled order is given back`() async {
        await Scenario(plugin, given: .init(status: .cancelled))
            .when(.reserved(sku: "tea", quantity: 2), .paid).then(notices: [
                .returned(sku: "tea", quantity: 2), .refundDue,
            ])
    }
}

struct PaymentTests {
    @Test func `a charge goes by the command's id, and is refunded once`() async {
        await Scenario(PaymentPlugin(environment: World())).when(.charge(customer: "c", cents: 5), .refund, .refund)
            .then(effects: [.charged(cents: 5, receipt: "receipt-id-1"), .refunded])
    }
}

struct SearchTests {
    let plugin = SearchPlugin(environment: World())
    let page = DishPage(dishes: [], pages: 1)

    @Test func `the restaurants are listed by name`() async {
        let restaurants = [("Forno", "Italian"), ("Noodle Bar", "Japanese"), ("Tea Room", "English")].map(
            Restaurant.init)
        await Scenario(plugin).when(.restaurants).then(result: restaurants).then(nil)
    }

    @Test func `a newer query supersedes an older one`() async {
        await Scenario(plugin).when(.query(text: "old"), .query(text: "new"))
            .when(.answered(request: "id-1", page: page)).then(effects: [])
            .when(.answered(request: "id-2", page: page)).then(effects: [.found(page)])
    }

    @Test func `the last ten answered queries are kept`() async {
        let scenario = await Scenario(plugin, given: .init(recent: (1...10).map(String.init))).when(
            .query(text: " New "), .answered(request: "id-1", page: page))
        #expect(scenario.state?.recent == ["new"] + (1...9).map(String.init))
    }
}

struct AgendaTests {
    let now = Date(timeIntervalSince1970: 0)

    @Test func `events are listed soonest first, each with a reminder`() async {
        await Scenario(AgendaPlugin(environment: World()), time: now).when(.create(title: "B", at: now + 900))
            .then(timers: [.once(.remind(number: 1), after: .seconds(840))])
            .when(.create(title: "A", at: now + 300), .list)
            .then(result: [
                AgendaPlugin.Entry(number: 2, title: "A", at: now + 300), .init(number: 1, title: "B", at: now + 900),
            ])
            .when(.remind(number: 1)).then(notices: [.reminder(title: "B", at: now + 900)])
            .when(.create(title: "C", at: now)).then(refused: "past")
    }

    @Test func `someone's own lead counts, and a reminder that would be late comes at once`() async {
        await Scenario(AgendaPlugin(environment: World()), key: "early", time: now)
            .when(.create(title: "A", at: now + 900)).then(timers: [.once(.remind(number: 1), after: .seconds(300))])
            .when(.create(title: "B", at: now + 300)).then(timers: [.once(.remind(number: 2), after: .zero)])
    }
}
