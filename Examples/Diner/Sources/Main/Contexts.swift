import DinerDomain

// A context is repositories and a list of use cases. The use cases bring their own bodies.

struct MenuContext: MenuRepositoryHolder, QuoteUseCase, IsOnMenuUseCase {
    let menu: any MenuRepository
}

struct PaymentContext: PaymentGatewayHolder, ChargeUseCase, RefundUseCase {
    let gateway: any PaymentGateway
}

struct AccountContext: PasswordHasherHolder, ChoosePasswordUseCase, CheckPasswordUseCase {
    let hasher: any PasswordHasher
}

struct SearchContext: DishRepositoryHolder, ListRestaurantsUseCase, RecallDishesUseCase, SearchDishesUseCase {
    let dishes: any DishRepository
}

struct AgendaContext: ReminderRepositoryHolder, PlanReminderUseCase {
    let reminders: any ReminderRepository
}
