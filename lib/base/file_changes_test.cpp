#include "base/file_changes.h"

#include "base/files.h"
#include "base/testing.h"

namespace ortrain {
namespace {

using namespace testing;

void rewrite(const std::filesystem::path& path) { std::ofstream(path) << "other contents"; }

TEST_CASE("a file that is rewritten under its mapping is named, and stops every write") {
    const ScratchFolder folder;
    std::optional<MappedFile> file(folder.write("data", "contents"));
    check_mapped_files();
    rewrite(folder / "data");
    check_error([&] { AtomicFile(folder / "result").commit(); }, {"data was rewritten"});
    CHECK(folder.file_count() == 1);

    file.reset();
    check_error(check_mapped_files, {"data was rewritten"});
    check_mapped_files();
}

TEST_CASE("a mapping outlasts a file that is replaced, or rewritten after a snapshot") {
    const ScratchFolder folder;
    const MappedFile replaced(folder.write("replaced", "first"));
    const MappedFile rewritten(folder.write("rewritten", "second"));
    folder.write("replaced", "a new file");
    snapshot_mapped_files(folder.path());
    rewrite(folder / "rewritten");
    check_mapped_files();
    CHECK(replaced.text() == "first");
    CHECK(rewritten.text() == "second");
    CHECK(folder.file_count() == 2);
}

}  // namespace
}  // namespace ortrain
