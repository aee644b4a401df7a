#include "formats/hub_cache.h"

#include <algorithm>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/shared_files.h"

namespace yoke {
namespace {

void try_write(const Path& path, std::string_view content) {
  try {
    make_folders(path.parent_path());
    write_file_atomically(path, content);
  } catch (const Error&) {
    return;  // A shared cache is often read-only.
  }
}

}  // namespace

bool is_commit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool stays_inside(std::string_view relative) {
  const Path path(relative);
  return path.has_filename() && path.is_relative() &&
         std::ranges::none_of(relative, [](unsigned char c) { return c < ' '; }) &&
         std::none_of(path.begin(), path.end(), [](const Path& part) { return part == ".." || part == "."; });
}

HubCache::HubCache(const Path& root, const std::string& id) {
  std::string name = "models--" + id;
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  const Path ref = folder_ / "refs" / revision;
  const std::string commit = is_file(ref) ? read_file(ref).substr(0, 40) : revision;
  std::error_code ignored;
  if (!is_commit(commit) || !fs::is_directory(folder_ / "snapshots" / commit, ignored)) return std::nullopt;
  return commit;
}

std::optional<Path> HubCache::find(const std::string& commit, const std::string& file) const {
  const Path path = folder_ / "snapshots" / commit / file;
  return is_file(path) ? std::optional(path) : std::nullopt;
}

bool HubCache::is_known_missing(const std::string& commit, const std::string& file) const {
  return is_file(folder_ / ".no_exist" / commit / file);
}

Path HubCache::add(const std::string& commit, const std::string& file, const std::string& etag,
                   FunctionRef<void(const Path&)> fetch) const {
  make_folders(locks_);
  const FileLock lock = lock_or_wait(locks_ / (etag + ".lock"), "downloading " + file);
  Path link = folder_ / "snapshots" / commit / file;
  if (is_file(link)) return link;

  const Path blob = folder_ / "blobs" / etag;
  make_folders(blob.parent_path());
  if (!is_file(blob)) fetch(blob);
  make_folders(link.parent_path());
  std::error_code error;
  fs::remove(link, error);  // One whose blob was deleted.
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  // Where the file system has no links, the standard layout keeps the file itself in the snapshot.
  if (error) rename_durably(blob, link);
  return link;
}

void HubCache::note_commit(const std::string& revision, const std::string& commit) const {
  if (revision != commit && commit_of(revision) != commit) try_write(folder_ / "refs" / revision, commit);
}

void HubCache::note_missing(const std::string& commit, const std::string& file) const {
  try_write(folder_ / ".no_exist" / commit / file, "");
}

}  // namespace yoke
