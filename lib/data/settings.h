#pragma once

#include <initializer_list>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/wording.h"
#include "data/dates.h"
#include "data/numbers.h"

/// What the *_settings files share. Each has an encoder's options, and its part of the record in a model.
namespace ortrain {

/// Of flags, each with whether the user gave it.
Names those_given(std::initializer_list<std::pair<const char*, bool>> flags);

/// For a record that breaks its own rules.
Error damaged_record(std::string_view reason);

/// A record leaves out what is empty.
template <class Value>
void put(nlohmann::json& object, const char* key, const Value& value) {
    if (!value.empty()) object[key] = value;
}

template <class Value>
void take(const nlohmann::json& object, const char* key, Value& value) {
    if (object.contains(key)) object.at(key).get_to(value);
}

void put(nlohmann::json& object, const char* key, std::optional<DecimalMark> mark);
void take(const nlohmann::json& object, const char* key, std::optional<DecimalMark>& mark);

void put(nlohmann::json& object, const char* key, std::optional<DateOrder> order);
void take(const nlohmann::json& object, const char* key, std::optional<DateOrder>& order);

}  // namespace ortrain
