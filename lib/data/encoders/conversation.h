#pragma once

#include <string>
#include <vector>

namespace ortrain {

struct Message {
    std::string role;
    std::string content;
    std::string details;  ///< a JSON object of what else it has, such as tool_calls. Empty for nothing
    bool calls_tools = false;
    bool is_learnt = true;  ///< if it is the assistant's

    bool is_reply() const { return role == "assistant"; }
    bool operator==(const Message&) const = default;
};

struct Conversation {
    std::vector<Message> messages;
    std::string tools;  ///< a JSON list. Empty for none
};

}  // namespace ortrain
