#include "data/settings.h"

namespace ortrain {

Names those_given(std::initializer_list<std::pair<const char*, bool>> flags) {
    Names names;
    for (const auto& [flag, given] : flags) {
        if (given) names.emplace_back(flag);
    }
    return names;
}

Error damaged_record(std::string_view reason) {
    return bad_input("the model's record of its preprocessing is damaged: {}; train the model again", reason);
}

void put(nlohmann::json& object, const char* key, std::optional<DecimalMark> mark) {
    if (mark) object[key] = mark == DecimalMark::Point ? "." : ",";
}

void take(const nlohmann::json& object, const char* key, std::optional<DecimalMark>& mark) {
    if (!object.contains(key)) return;
    const auto sign = object.at(key).get<std::string>();
    if (sign != "." && sign != ",") throw damaged_record("a decimal mark is unknown");
    mark = sign == "." ? DecimalMark::Point : DecimalMark::Comma;
}

void put(nlohmann::json& object, const char* key, std::optional<DateOrder> order) {
    if (order) object[key] = date_order_names[static_cast<size_t>(*order)];
}

void take(const nlohmann::json& object, const char* key, std::optional<DateOrder>& order) {
    if (!object.contains(key)) return;
    const auto found = std::ranges::find(date_order_names, object.at(key).get<std::string>());
    if (found == date_order_names.end()) throw damaged_record("an order of dates is unknown");
    order = static_cast<DateOrder>(found - date_order_names.begin());
}

}  // namespace ortrain
