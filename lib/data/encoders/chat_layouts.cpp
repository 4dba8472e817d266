#include "data/encoders/chat_layouts.h"

#include <nlohmann/json.hpp>

#include "base/glob.h"
#include "data/encoders/text_columns.h"
#include "data/words.h"

namespace ortrain {
namespace {

using Json = nlohmann::ordered_json;
using Kind = Cell::Kind;
using Row = Records::Row;

Json json_of(const Cell& cell) {
    if (cell.kind == Kind::Empty) return nullptr;
    if (cell.kind == Kind::Text) return cell.text;
    if (!cell.has_items()) return Json::parse(cell.text);
    Json json = cell.kind == Kind::List ? Json::array() : Json::object();
    for (const Cell& item : cell.items())
        (json.is_array() ? json[json.size()] : json[std::string(item.name)]) = json_of(item);
    return json;
}

/// An empty cell where there is no such column.
const Cell& cell_named(const Records& records, const Row& row, std::string_view name) {
    static constexpr Cell none;
    const std::optional<size_t> column = records.find(name);
    return column ? row.cells[*column] : none;
}

bool is_blank(const Cell& cell) { return cell.item_count == 0 && trimmed(cell.text).empty(); }

// Messages.

/// A string, or a list of parts that are all text.
std::string content_of(const Cell& content) {
    if (content.kind == Kind::Record) throw bad_input("has no text as its \"content\"; make that a string");
    std::string text(content.text);
    for (const Cell& part : content.items()) {
        const Cell& own = part.kind == Kind::Text ? part : part["text"];
        if (own.kind != Kind::Text)
            throw bad_input("has a part of type {}, but only text is read; drop it",
                            shown(part["type"].text));
        text += own.text;
    }
    return text;
}

void set_details(Message& message, Json details) {
    if (details.contains("tool_calls") && details["tool_calls"].empty()) details.erase("tool_calls");
    message.calls_tools = details.contains("tool_calls");
    if (message.calls_tools &&
        (!details["tool_calls"].is_array() || !std::ranges::all_of(details["tool_calls"], &Json::is_object)))
        throw bad_input("has tool calls that are no list of objects; give each a name and arguments");
    if (!details.empty()) message.details = details.dump();
}

/// Templates have roles of their own. But a reply under another name would silently not be learnt.
void refuse_misnamed_reply(const std::string& role) {
    constexpr std::array<std::string_view, 4> synonyms{"ai", "bot", "gpt", "model"};
    const bool is_misspelt =
        role != "assistant" && role.size() > 6 && !near_names(role, {"assistant"}).empty();
    if (is_misspelt || std::ranges::count(synonyms, role) > 0)
        throw bad_input("has the role {}; only replies of the assistant are learnt, so name it that",
                        shown(role));
}

Message read_openai_message(const Cell& cell) {
    // OpenAI's layout gives a weight of 0 to a reply that is not to be learnt.
    Message message{.role = folded(cell["role"].text),
                    .content = content_of(cell["content"]),
                    .is_learnt = read_truth(cell["weight"].text) != false};
    refuse_misnamed_reply(message.role);
    Json details = Json::object();
    for (const Cell& item : cell.items()) {
        const bool is_taken = &item == &cell["role"] || &item == &cell["content"] || &item == &cell["weight"];
        if (!is_taken && item.kind != Kind::Empty) details[std::string(item.name)] = json_of(item);
    }
    set_details(message, std::move(details));
    return message;
}

Message read_sharegpt_message(const Cell& cell) {
    static const std::map<std::string_view, std::string_view> roles{{"system", "system"},
                                                                    {"human", "user"},
                                                                    {"user", "user"},
                                                                    {"gpt", "assistant"},
                                                                    {"assistant", "assistant"},
                                                                    {"chatgpt", "assistant"},
                                                                    {"bing", "assistant"},
                                                                    {"bard", "assistant"},
                                                                    {"function_call", "assistant"},
                                                                    {"observation", "tool"},
                                                                    {"tool", "tool"}};
    const std::string from = folded(cell["from"].text);
    if (!roles.contains(from))
        throw bad_input("is from {}; make that system, human, gpt, function_call or observation",
                        shown(cell["from"].text));
    Message message{.role = std::string(roles.at(from)),
                    .content = content_of(cell["value"]),
                    .is_learnt = read_truth(cell["weight"].text) != false};
    if (from != "function_call") return message;

    const auto is_shallow = [](int depth, Json::parse_event_t, const Json&) { return depth < 100; };
    const Json given = Json::parse(std::exchange(message.content, {}), is_shallow, false);
    Json calls = Json::array();
    for (const Json& call : given.is_array() ? given : Json::array({given})) {
        if (!call.contains("name"))
            throw bad_input("is a function_call, but no JSON with a \"name\"; mend it");
        calls.push_back({{"type", "function"}, {"function", call}});
    }
    set_details(message, {{"tool_calls", calls}});
    return message;
}

Message read_message(const Cell& cell) {
    const bool is_sharegpt = is_blank(cell["role"]) && !(is_blank(cell["from"]) && is_blank(cell["value"]));
    if (!is_sharegpt && is_blank(cell["role"]))
        throw bad_input("has no \"role\"; give each a role and a content");
    Message message = is_sharegpt ? read_sharegpt_message(cell) : read_openai_message(cell);
    const bool may_be_empty = message.role == "system" || message.role == "tool" || message.calls_tools;
    if (may_be_empty || !trimmed(message.content).empty()) return message;
    throw bad_input("has no text as its \"{}\"; fill it in, or drop the record",
                    is_sharegpt ? "value" : "content");
}

std::vector<Message> read_messages(const Cell& list, int64_t line) {
    std::vector<Message> messages;
    for (const Cell& cell : list.items()) {
        // A table pads its shorter conversations with such messages.
        if (!messages.empty() && is_blank(cell["role"]) && is_blank(cell["content"]) &&
            is_blank(cell["from"]) && is_blank(cell["value"]))
            continue;
        try {
            messages.push_back(read_message(cell));
        } catch (const Error& error) {
            throw bad_input("line {}: message {} {}", line, &cell - list.first_item + 1, error.what());
        }
    }
    return messages;
}

// Layouts.

std::optional<ChatLayout> list_layout(const Records& records, std::string_view name) {
    const std::optional<size_t> column = records.find(name);
    if (!column || !holds_messages(records, *column)) return std::nullopt;
    return ChatLayout{[&records, name, column = *column](const Row& row) {
        if (row.cells[column].kind != Kind::List) {
            throw bad_input(
                "line {}: the record has no list of '{}', as others have; give all the same layout: {}",
                row.line, name, language_layouts);
        }
        std::vector<Message> messages = read_messages(row.cells[column], row.line);
        if (name != "messages") return conversation_of(records, row, std::move(messages));
        // This layout has its system prompt among the messages.
        return Conversation{std::move(messages), conversation_of(records, row, {}).tools};
    }};
}

ChatLayout completion_layout(const Records& records, size_t prompt, size_t response) {
    const auto read = [&records, prompt, response](const Row& row) {
        return conversation_of(records, row,
                               completed(messages_at(records, row, prompt, "user"),
                                         messages_at(records, row, response, "assistant")));
    };
    return {read, records.names()[prompt], records.names()[response]};
}

/// Pairs of a question and its answer.
std::vector<Message> read_history(const Cell& history, int64_t line) {
    std::vector<Message> messages;
    for (const Cell& pair : history.items()) {
        if (pair.item_count != 2 || std::ranges::count(pair.items(), Kind::Text, &Cell::kind) != 2)
            throw bad_input("line {}: 'history' is no list of [question, answer]; mend it, or drop it", line);
        messages.push_back({"user", std::string(pair.items()[0].text)});
        messages.push_back({"assistant", std::string(pair.items()[1].text)});
    }
    return messages;
}

/// Dolly has "context" and "response" in the same roles.
std::optional<ChatLayout> alpaca_layout(const Records& records) {
    const auto instruction = records.find("instruction");
    const auto input = records.find_any(std::array<std::string_view, 2>{"input", "context"});
    const auto output = records.find_any(std::array<std::string_view, 2>{"output", "response"});
    if (!instruction || !output) return std::nullopt;
    return ChatLayout{[&records, instruction, input, output](const Row& row) -> std::optional<Conversation> {
        std::vector<Message> messages = read_history(cell_named(records, row, "history"), row.line);
        messages.push_back(messages_at(records, row, *instruction, "user").front());
        if (input && !is_blank(row.cells[*input]))
            messages.back().content += "\n\n" + messages_at(records, row, *input, "user").front().content;
        // Alpaca itself has some empty answers.
        const Cell& answer = row.cells[*output];
        if (is_blank(answer) && (answer.kind == Kind::Text || !records.traits().is_typed))
            return std::nullopt;
        messages.push_back(messages_at(records, row, *output, "assistant").front());
        return conversation_of(records, row, std::move(messages));
    }};
}

}  // namespace

std::optional<ChatLayout> find_chat_layout(const Records& records, const Reading& reading) {
    const DataOptions& options = reading.options;
    const bool names_pair = !options.prompt_column.empty() || !options.response_column.empty();
    if (auto layout = names_pair ? std::nullopt : list_layout(records, "messages")) return layout;
    if (options.as_before_chat_templates) return std::nullopt;

    const auto [prompt, response] = find_pair_columns(records, reading);
    if (prompt && response && (holds_messages(records, *prompt) || holds_messages(records, *response)))
        return completion_layout(records, *prompt, *response);
    if (names_pair || (prompt && response)) return std::nullopt;
    for (const std::string_view name : {"conversations", "conversation"}) {
        if (auto layout = list_layout(records, name)) return layout;
    }
    return alpaca_layout(records);
}

bool holds_messages(const Records& records, size_t column) {
    if (!records.traits().has_lists) return false;
    bool has_roles = false;
    records.scan([&](const Row& row) {
        const std::span<const Cell> messages = row.cells[column].items();
        has_roles |=
            !messages.empty() && !(is_blank(messages.front()["role"]) && is_blank(messages.front()["from"]));
    });
    return has_roles;
}

std::vector<Message> messages_at(const Records& records, const Row& row, size_t column,
                                 std::string_view role) {
    const Cell& cell = row.cells[column];
    if (cell.item_count > 0) return read_messages(cell, row.line);
    if (!is_blank(cell)) return {{std::string(role), std::string(cell.text)}};
    throw bad_input("line {}: {} has no value; fill it in, or give all records the same layout: {}", row.line,
                    shown(records.names()[column]), language_layouts);
}

Conversation conversation_of(const Records& records, const Row& row, std::vector<Message> messages) {
    const Cell& system = cell_named(records, row, "system");
    if (!trimmed(system.text).empty() && !messages.empty() && messages.front().role != "system")
        messages.insert(messages.begin(), {"system", std::string(system.text)});
    // A table cannot hold schemas that differ, so they often come as the text of their JSON.
    const Cell& tools = cell_named(records, row, "tools");
    return {std::move(messages),
            tools.has_items() ? json_of(tools).dump() : std::string(trimmed(tools.text))};
}

std::vector<Message> completed(std::vector<Message> prompt, std::span<const Message> completion) {
    for (Message& message : prompt) message.is_learnt = false;
    prompt.insert(prompt.end(), completion.begin(), completion.end());
    return prompt;
}

}  // namespace ortrain
