import BusbarKit
import DinerData
import DinerDomain

/// Every use case, on repositories that a test chooses.
struct World: MenuRepositoryHolder, PaymentGatewayHolder, PasswordHasherHolder, DishRepositoryHolder, QuoteUseCase,
    IsOnMenuUseCase,
    ChargeUseCase, RefundUseCase, ChoosePasswordUseCase, CheckPasswordUseCase, ListRestaurantsUseCase,
    RecallDishesUseCase, SearchDishesUseCase, ReminderRepositoryHolder, PlanReminderUseCase
{
    var menu: any MenuRepository = MemoryMenu()
    var gateway: any PaymentGateway = DemoGateway(.approve, delay: .zero)
    var hasher: any PasswordHasher = ReversingHasher()
    var dishes: any DishRepository = CatalogueRepository(endpoint: nil, cache: DishCache())
    var reminders: any ReminderRepository = ChosenReminders(usual: .seconds(60), source: FixedLeads())
}

struct FixedLeads: LeadSource {
    func leads() -> [String: Milliseconds] { ["early": 600_000] }
}

struct ReversingHasher: PasswordHasher {
    func hash(_ password: String) -> String { String(password.reversed()) }
    func matches(_ password: String, hash: String) -> Bool { self.hash(password) == hash }
}
