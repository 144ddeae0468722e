import BusbarKit
import DinerOrder
import DinerPayment
import DinerSearch
import DinerStock

/// An order reserves its items, and gives back whatever it will not use.
public func stockFlow(_ orders: some Plugin<Order.Event, Order.Notice>, _ stock: some Plugin<Stock.Event, Stock.Notice>)
    -> Coordinator
{
    Coordinator {
        orders.route(to: stock) { order, notice in
            switch notice {
            case .needed(let sku, let quantity): [Send(.reserve(order: order, quantity: quantity), to: sku)]
            case .returned(let sku, let quantity): [Send(.release(quantity: quantity), to: sku)]
            case .paymentDue, .confirmed, .preparing, .delivered, .cancelled, .refundDue: []
            }
        }
        stock.route(to: orders) { sku, notice in
            switch notice {
            case .reserved(let order, let quantity): [Send(.reserved(sku: sku, quantity: quantity), to: order)]
            }
        }
        stock.routeRefusals(to: orders) { _, event, refusal in
            if case .reserve(let order, _) = event { [Send(.fail(reason: refusal.reason), to: order)] } else { [] }
        }
    }
}

/// An order that has its items is charged, and one that is cancelled after that is refunded.
public func paymentFlow(
    _ orders: some Plugin<Order.Event, Order.Notice>, _ payments: some Plugin<Payment.Event, Payment.Notice>
) -> Coordinator {
    Coordinator {
        orders.route(to: payments) { order, notice in
            switch notice {
            case .paymentDue(let customer, let cents): [Send(.charge(customer: customer, cents: cents), to: order)]
            case .refundDue: [Send(.refund, to: order)]
            case .needed, .returned, .confirmed, .preparing, .delivered, .cancelled: []
            }
        }
        payments.route(to: orders) { order, notice in notice == .charged ? [Send(.paid, to: order)] : [] }
        payments.routeRefusals(to: orders) { order, _, refusal in [Send(.fail(reason: refusal.reason), to: order)] }
    }
}

/// Each query is looked up on its own, and the answer goes back to the search that asked.
public func searchFlow(
    _ search: some Plugin<Search.Event, Search.Notice>, _ lookup: some Plugin<Lookup.Event, Lookup.Notice>
) -> Coordinator {
    Coordinator {
        search.route(to: lookup) { key, notice in
            switch notice {
            case .asked(let request, let query): [Send(.fetch(query: query, search: key), to: request)]
            }
        }
        lookup.route(to: search) { request, notice in
            switch notice {
            case .finished(let key, let page): [Send(.answered(request: request, page: page), to: key)]
            }
        }
    }
}
