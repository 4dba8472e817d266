#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "apps/ortrain/commands/commands.h"
#include "apps/ortrain/console.h"
#include "apps/ortrain/dispatch.h"
#include "apps/ortrain/process.h"
#include "apps/ortrain/version.h"
#include "base/error.h"
#include "base/file_changes.h"

namespace ortrain::cli {
namespace {

/// EX_SOFTWARE, so that no script takes a fault in ortrain for one in its input.
constexpr int internal_fault = 70;

/// Plus its number, as a shell reports it.
constexpr int by_signal = 128;

void run(std::span<const std::string> words) {
    if (!words.empty() && words[0] == "--version") return print_result(version_text());
    if (!words.empty() && words[0] == "run") join_ranks();
    const std::vector commands{build_grad_command(), plan_command(),       run_command(),
                               eval_command(),       predict_command(),    generate_command(),
                               inspect_command(),    check_grad_command(), tokenize_command(),
                               ops_command(),        selftest_command()};
    try {
        dispatch(commands, words);
    } catch (const std::exception&) {
        check_mapped_files();  // a rewritten file is the cause, whatever it led to
        throw;
    }
    check_mapped_files();
}

/// Reading a mapped file that was truncated is a SIGBUS, and an index from a rewritten one may be a SIGSEGV.
template <int number>
void name_changed_file_on() {
    static struct sigaction before{};
    struct sigaction action{};
    action.sa_handler = [](int) {
        if (const char* path = changed_file()) {
            for (const std::string_view text :
                 {std::string_view("error: "), {path}, changed_file_remedy, {"\n"}})
                std::ignore = write(STDERR_FILENO, text.data(), text.size());
            _exit(static_cast<int>(Fault::BadInput));
        }
        sigaction(number, &before, nullptr);
        std::raise(number);
    };
    sigaction(number, &action, &before);
}

int exit_code_of(std::span<const std::string> words) {
    try {
        run(words);
        return finish(0);
    } catch (const Interrupted& interrupted) {
        return finish(by_signal + interrupted.signal);
    } catch (const Error& error) {
        return fail(static_cast<int>(error.fault()), error.what());
    } catch (const std::filesystem::filesystem_error& error) {
        return fail(static_cast<int>(Fault::BadInput),
                    fmt::format("{}: {}", error.path1().string(), error.code().message()));
    } catch (const std::bad_alloc&) {
        return fail(static_cast<int>(Fault::Limit),
                    "out of memory; lower --batch-size, and see what a run needs with `ortrain plan`");
    } catch (const std::exception& error) {
        return fail(internal_fault, fmt::format("a fault in ortrain itself: {}", error.what()));
    }
}

}  // namespace
}  // namespace ortrain::cli

int main(int argc, char** argv) {
    // Hours of training must outlive whoever reads the progress, and a write that fails must be cleaned up.
    for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
    ortrain::cli::name_changed_file_on<SIGBUS>();
    ortrain::cli::name_changed_file_on<SIGSEGV>();
    return ortrain::cli::exit_code_of(std::vector<std::string>(argv + 1, argv + argc));
}
