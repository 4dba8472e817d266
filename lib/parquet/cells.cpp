#include "parquet/cells.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>
#include <arrow/util/utf8.h>

#include <array>
#include <cmath>

#include "base/error.h"

namespace ortrain {
namespace {

using Kind = Cell::Kind;

template <class Array>
const Array& as(const arrow::Array& array) {
    return static_cast<const Array&>(array);
}

/// Old writers store their strings as plain bytes.
template <class Array>
Cell text_at(const arrow::Array& array, int64_t index) {
    const std::string_view text = as<Array>(array).GetView(index);
    if (arrow::util::ValidateUTF8(text)) return {Kind::Text, text};
    if (!arrow::is_string(array.type_id())) return {};
    throw bad_input("its text is not UTF-8; mend it, or drop the row");
}

/// A duration's unit is the writer's choice, and differs between versions of pandas.
double seconds_at(const arrow::Array& array, int64_t index) {
    constexpr std::array<double, 4> per_second{1, 1e3, 1e6, 1e9};
    const arrow::TimeUnit::type unit = static_cast<const arrow::DurationType&>(*array.type()).unit();
    return static_cast<double>(as<arrow::DurationArray>(array).Value(index)) / per_second.at(unit);
}

}  // namespace

void CellMaker::clear() {
    texts_.clear();
    items_.clear();
}

Cell CellMaker::spelled(Kind kind, std::string text) { return {kind, texts_.emplace_back(std::move(text))}; }

Cell CellMaker::with_items(Kind kind, std::vector<Cell> items) {
    const std::vector<Cell>& kept = items_.emplace_back(std::move(items));
    return {.kind = kind, .first_item = kept.data(), .item_count = kept.size()};
}

/// pandas writes NaN for a missing value.
template <class Type>
Cell CellMaker::number_at(const arrow::Array& array, int64_t index) {
    const auto number = [stored = as<arrow::NumericArray<Type>>(array).Value(index)] {
        if constexpr (std::is_same_v<Type, arrow::HalfFloatType>) {
            return arrow::util::Float16::FromBits(stored).ToFloat();
        } else {
            return stored;
        }
    }();
    return std::isnan(number) ? Cell() : spelled(Kind::Number, fmt::to_string(number));
}

template <class List>
Cell CellMaker::list_at(const arrow::Array& array, int64_t index) {
    const List& list = as<List>(array);
    std::vector<Cell> items(list.value_length(index));
    for (int64_t at = list.value_offset(index); Cell& item : items) item = cell_at(*list.values(), at++);
    return with_items(Kind::List, std::move(items));
}

/// Every record has all the fields of its column, with null for those that it never had.
Cell CellMaker::struct_at(const arrow::StructArray& array, int64_t index) {
    std::vector<Cell> items;
    for (int field = 0; field < array.num_fields(); ++field) {
        Cell item = cell_at(*array.field(field), index);
        item.name = array.struct_type()->field(field)->name();
        if (item.kind != Kind::Empty) items.push_back(item);
    }
    return with_items(Kind::Record, std::move(items));
}

Cell CellMaker::map_at(const arrow::MapArray& array, int64_t index) {
    std::vector<Cell> items(array.value_length(index));
    for (int64_t at = array.value_offset(index); Cell& item : items) {
        item = cell_at(*array.items(), at);
        item.name = cell_at(*array.keys(), at++).text;
    }
    return with_items(Kind::Record, std::move(items));
}

Cell CellMaker::cell_at(const arrow::Array& array, int64_t index) {
    using namespace arrow;
    using Id = arrow::Type;
    if (array.IsNull(index)) return {};
    switch (array.type_id()) {
        case Id::BOOL: return {Kind::Boolean, as<BooleanArray>(array).Value(index) ? "true" : "false"};
        case Id::INT8: return number_at<Int8Type>(array, index);
        case Id::INT16: return number_at<Int16Type>(array, index);
        case Id::INT32: return number_at<Int32Type>(array, index);
        case Id::INT64: return number_at<Int64Type>(array, index);
        case Id::UINT8: return number_at<UInt8Type>(array, index);
        case Id::UINT16: return number_at<UInt16Type>(array, index);
        case Id::UINT32: return number_at<UInt32Type>(array, index);
        case Id::UINT64: return number_at<UInt64Type>(array, index);
        case Id::HALF_FLOAT: return number_at<HalfFloatType>(array, index);
        case Id::FLOAT: return number_at<FloatType>(array, index);
        case Id::DOUBLE: return number_at<DoubleType>(array, index);
        case Id::DURATION: return spelled(Kind::Number, fmt::to_string(seconds_at(array, index)));

        case Id::STRING:
        case Id::BINARY: return text_at<BinaryArray>(array, index);
        case Id::LARGE_STRING:
        case Id::LARGE_BINARY: return text_at<LargeBinaryArray>(array, index);
        case Id::STRING_VIEW:
        case Id::BINARY_VIEW: return text_at<BinaryViewArray>(array, index);
        case Id::FIXED_SIZE_BINARY: return text_at<FixedSizeBinaryArray>(array, index);

        case Id::LIST: return list_at<ListArray>(array, index);
        case Id::LARGE_LIST: return list_at<LargeListArray>(array, index);
        case Id::LIST_VIEW: return list_at<ListViewArray>(array, index);
        case Id::LARGE_LIST_VIEW: return list_at<LargeListViewArray>(array, index);
        case Id::FIXED_SIZE_LIST: return list_at<FixedSizeListArray>(array, index);
        case Id::STRUCT: return struct_at(as<StructArray>(array), index);
        case Id::MAP: return map_at(as<MapArray>(array), index);

        case Id::EXTENSION: return cell_at(*as<ExtensionArray>(array).storage(), index);
        case Id::DICTIONARY: {
            const auto& coded = as<DictionaryArray>(array);
            return cell_at(*coded.dictionary(), coded.GetValueIndex(index));
        }
        default: break;
    }
    // Dates and times are spelled as in ISO 8601.
    const bool is_number = is_decimal(array.type_id());
    if (const auto value = array.GetScalar(index); value.ok() && (is_number || is_temporal(array.type_id())))
        return spelled(is_number ? Kind::Number : Kind::Text, (*value)->ToString());
    throw unsupported("ortrain cannot read its type, {}; drop the column", array.type()->ToString());
}

}  // namespace ortrain
