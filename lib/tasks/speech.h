#pragma once

#include "data/encoders/text_encoder.h"
#include "model/model_setup.h"

/// What seq2seq adds for an encoder that reads sound, as Whisper's does.
namespace ortrain {

constexpr const char* language_flag = "--language";

/// The originals of such data.
struct Transcripts {
    Tokenizer::Ids opening;  ///< that the decoder is given, from its start token on
    Names texts;             ///< none where the data is only predicted on
};

/// The code of the language that a multilingual Whisper is told: the given one, or else as its files say.
/// Empty for any other model.
std::string language_of(const ModelSetup& setup, const std::string& given);

/// The most tokens that the decoder takes, as config.json says, or else zero.
int64_t decoder_positions(const ModelSetup& setup);

/// Each row's target: the opening without the start token, the transcript, and the end token. It leaves the
/// Transcripts as the data's originals.
Tokens transcript_tokens(const Records& records, const TextEncoder& text, int32_t start,
                         const std::string& language, Reading& reading);

/// So that transformers transcribes in the language of training.
ConfigChanges language_changes(const ModelSetup& setup, const std::string& language);

}  // namespace ortrain
