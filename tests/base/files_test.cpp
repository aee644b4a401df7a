#include "base/files.h"

#include <unistd.h>

#include <array>

#include "base/error.h"
#include "base/staged_file.h"
#include "support/support.h"

namespace yoke {
namespace {

TEST(Files, AMissingFileIsRefusedWithItsPathAndTheCause) {
  const TempDir dir;
  EXPECT_TRUE(refuses([&] { read_file(dir / "absent"); }, {"absent", "No such file"}));
  EXPECT_TRUE(refuses([&] { read_file(dir.path()); }, {dir.path().native(), "Is a directory"}));
  EXPECT_TRUE(refuses([&] { make_folders(dir.write("file", "") / "inner"); }, {"file/inner"}));
}

TEST(Files, ReadingPastTheEndSaysThatTheFileIsCutOff) {
  const TempDir dir;
  const File file = File::open(dir.write("short", "abcdef"));
  std::string got(4, ' ');
  file.read_at(2, got.data(), 4);
  EXPECT_EQ(got, "cdef");
  EXPECT_TRUE(refuses([&] { file.read_at(3, got.data(), 4); }, {"short", "cut off"}));
}

TEST(Files, AFullDiskIsAFailureAndNotBadInput) {
  try {
    File::append("/dev/full").write("x");
    FAIL() << "the write succeeded";
  } catch (const Error& error) {
    EXPECT_EQ(dynamic_cast<const InputError*>(&error), nullptr);
    EXPECT_TRUE(mentions(error.what(), {"/dev/full", "No space", "Free some space"}));
  }
}

TEST(Files, APipeIsReadToItsEnd) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const std::string sent(4096, 'x');
  ASSERT_EQ(write(ends[1], sent.data(), sent.size()), std::ssize(sent));
  close(ends[1]);
  EXPECT_EQ(read_file(fmt::format("/proc/self/fd/{}", ends[0])), sent);
  close(ends[0]);
}

TEST(Files, AppendingTruncatingAndWritingInPlaceShowInAMapping) {
  const TempDir dir;
  File file = File::create(dir / "file");
  EXPECT_EQ(MappedFile(file.path()).bytes(), "");
  file.write("abcdef");
  file.write_at(1, "X", 1);
  file.truncate(4);
  File::append(file.path()).write("!");
  EXPECT_EQ(MappedFile(file.path()).bytes(), "aXcd!");
}

TEST(Files, AnAtomicWriteReplacesTheFileOrLeavesItAlone) {
  const TempDir dir;
  const Path path = dir.write("file", "old");
  const MappedFile reader(path);
  write_file_atomically(path, "new");
  EXPECT_EQ(reader.bytes(), "old");
  EXPECT_FALSE(fs::exists(partial_path(path)));

  fs::create_directory(partial_path(path));
  EXPECT_THROW(write_file_atomically(path, "newer"), Error);
  EXPECT_EQ(read_file(path), "new");
}

TEST(Files, AStagedFolderAppearsOnlyOnCommitAndWithoutAnEarlierWritersFiles) {
  const TempDir dir;
  { File::create(StagedFolder(dir / "abandoned").path() / "file"); }
  EXPECT_TRUE(fs::is_empty(dir.path()));

  dir.write(partial_path("target") / "stale", "");
  StagedFolder staged(dir / "target/");
  File::create(staged.path() / "file").write("whole");
  EXPECT_FALSE(fs::exists(dir / "target"));
  staged.commit();
  EXPECT_EQ(read_file(dir / "target/file"), "whole");
  EXPECT_FALSE(fs::exists(dir / "target/stale"));
}

TEST(Files, AStagedFolderNeverReplacesOneThatHoldsFiles) {
  const TempDir dir;
  const Path precious = dir.write("target/file", "precious");
  EXPECT_THROW(StagedFolder(dir / "target").commit(), Error);
  EXPECT_EQ(read_file(precious), "precious");
}

TEST(Files, ALockHasOneHolderAtATime) {
  const TempDir dir;
  {
    const FileLock held = FileLock::wait_for(dir / "lock");
    EXPECT_FALSE(FileLock::try_take(dir / "lock"));
  }
  EXPECT_TRUE(FileLock::try_take(dir / "lock"));
}

TEST(StagedFile, ReplacesTheEarlierFileOnlyWhenCommitted) {
  const TempDir dir;
  const Path path = dir.write("a", "old");
  StagedFile(path).file().write("dropped");
  EXPECT_FALSE(fs::exists(partial_path(path)));

  StagedFile staged(path);
  staged.file().write("new");
  EXPECT_EQ(read_file(path), "old");
  staged.commit();
  EXPECT_EQ(read_file(path), "new");
}

}  // namespace
}  // namespace yoke
