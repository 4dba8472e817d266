#include "data/encoders/chat_pattern.h"

#include <fmt/format.h>

namespace ortrain {

ChatPattern ChatPattern::for_tokenizer(const Tokenizer& tokenizer) {
    if (tokenizer.id_of("<|im_start|>") && tokenizer.id_of("<|im_end|>"))
        return {"<|im_start|>", "\n", "", "<|im_end|>", "\n"};
    if (tokenizer.id_of("<|start_header_id|>") && tokenizer.id_of("<|eot_id|>"))
        return {"<|start_header_id|>", "<|end_header_id|>\n\n", "", "<|eot_id|>", ""};
    return {"", ":", " ", "", "\n"};
}

std::string ChatPattern::pattern() const {
    return fmt::format("{}{{role}}{}{}{{content}}{}{}", before_role, after_role, before_content,
                       after_content, after_message);
}

void ChatPattern::add_message(std::string_view role, std::string_view content, bool learnt,
                              std::vector<Passage>& passages) const {
    if (passages.empty()) passages.emplace_back();
    passages.back().text += fmt::format("{}{}{}", before_role, role, after_role);
    std::string said = fmt::format("{}{}{}", before_content, content, after_content);
    if (role == "assistant") {
        passages.push_back({std::move(said), learnt, after_content.empty()});
        passages.emplace_back();
    } else {
        passages.back().text += said;
    }
    passages.back().text += after_message;
}

}  // namespace ortrain
