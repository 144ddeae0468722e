// Results that are fetched as they are read.
#pragma once

#include <cstddef>
#include <functional>
#include <iterator>
#include <optional>
#include <utility>

namespace busbar {

namespace detail {

/// An input iterator over a source whose `next()` gives each item, and then nothing.
template <class Source, class Item>
class Cursor {
public:
    using iterator_category = std::input_iterator_tag;
    using value_type = Item;
    using difference_type = std::ptrdiff_t;
    using pointer = const Item*;
    using reference = const Item&;

    Cursor() = default;
    explicit Cursor(Source& source) : source_(&source), item_(source.next()) {}

    reference operator*() const { return *item_; }
    pointer operator->() const { return &*item_; }
    Cursor& operator++() {
        item_ = source_->next();
        return *this;
    }
    Cursor operator++(int) {
        Cursor before = *this;
        ++*this;
        return before;
    }
    bool operator==(const Cursor& other) const { return item_.has_value() == other.item_.has_value(); }
    bool operator!=(const Cursor& other) const { return !(*this == other); }

private:
    Source* source_ = nullptr;
    std::optional<Item> item_;
};

}  // namespace detail

/// A range that can be read once. It asks the daemon for a page at a time, so reading it can throw an `Error`.
template <class Item>
class Listing {
public:
    using iterator = detail::Cursor<Listing, Item>;

    explicit Listing(std::function<std::optional<Item>()> next) : next_(std::move(next)) {}

    /// The next item, or nothing at the end.
    std::optional<Item> next() { return next_(); }
    iterator begin() { return iterator(*this); }
    iterator end() { return {}; }

private:
    std::function<std::optional<Item>()> next_;
};

}  // namespace busbar
