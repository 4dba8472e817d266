#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

namespace ortrain::text {

/// The tokenizer.json that transformers makes of BERT's vocab.txt, which is UTF-8 with a token on each line.
/// `config` is the object of tokenizer_config.json.
std::string bert_tokenizer_json(std::string_view vocabulary, const nlohmann::json& config);

}  // namespace ortrain::text
