import DinerData
import DinerDomain

/// Every use case, on repositories that a test chooses.
struct World: MenuRepositoryHolder, PaymentGatewayHolder, PasswordHasherHolder, DishRepositoryHolder, QuoteUseCase,
    IsOnMenuUseCase,
    ChargeUseCase, RefundUseCase, ChoosePasswordUseCase, CheckPasswordUseCase, ListRestaurantsUseCase,
    RecallDishesUseCase, SearchDishesUseCase
{
    var menu: any MenuRepository = MemoryMenu()
    var gateway: any PaymentGateway = DemoGateway(.approve, delay: .zero)
    var hasher: any PasswordHasher = ReversingHasher()
    var dishes: any DishRepository = CatalogueRepository(endpoint: nil, cache: DishCache())
}

struct ReversingHasher: PasswordHasher {
    func hash(_ password: String) -> String { String(password.reversed()) }
    func matches(_ password: String, hash: String) -> Bool { self.hash(password) == hash }
}
