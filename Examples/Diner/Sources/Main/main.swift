import Busbar
import DinerAccount
import DinerAgenda
import DinerData
import DinerDomain
import DinerFlows
import DinerOrder
import DinerPayment
import DinerSearch
import DinerStock
import Glibc

Application("diner") { settings in
    let ordering = try settings.decode(OrderSettings.self, for: "order")
    let paying = try settings.decode(PaymentSettings.self, for: "payment")
    let searching = try settings.decode(SearchSettings.self, for: "search")
    let planning = try settings.decode(AgendaSettings.self, for: "agenda")

    let menu = MenuContext(menu: try ordering.menu.map { try FileMenu(path: settings.resolve($0)) } ?? MemoryMenu())
    let gateway = DemoGateway(paying.gateway ?? .approve, delay: paying.delay?.duration ?? .milliseconds(20))
    let cache = DishCache(file: searching.cache.map(settings.resolve))
    let dishes = SearchContext(dishes: CatalogueRepository(endpoint: searching.catalogue, cache: cache))

    let orders = Order.plugin(menu, patience: ordering.patience?.duration ?? .seconds(300))
    let stock = Stock.plugin(menu)
    let payments = Payment.plugin(PaymentContext(gateway: gateway))
    let (search, lookup) = (Search.plugin(dishes), Lookup.plugin(dishes))
    let accounts = Account.plugin(AccountContext(hasher: try SodiumHasher()))
    let reminders = ChosenReminders(
        usual: planning.lead?.duration ?? .seconds(900),
        source: planning.leads.map { LeadFile(path: settings.resolve($0)) })
    let agenda = Agenda.plugin(AgendaContext(reminders: reminders))

    return Wiring(
        plugins: [orders, stock, payments, search, lookup, accounts, agenda],
        coordinator: Coordinator {
            stockFlow(orders, stock)
            paymentFlow(orders, payments)
            searchFlow(search, lookup)
        },
        middleware: reportSlowCommands(over: .seconds(2)) { line in
            let text = "slow: \(line)\n"
            _ = write(STDERR_FILENO, text, text.utf8.count)
        })
}.run()
