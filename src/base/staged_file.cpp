#include "base/staged_file.h"

#include <utility>

namespace yoke {

StagedFile::StagedFile(Path target)
    : target_(std::move(target)), file_(File::create(partial_path(target_))) {}

StagedFile::~StagedFile() {
  std::error_code ignored;
  if (!committed_) fs::remove(file_.path(), ignored);
}

void StagedFile::commit() {
  file_.sync();
  rename_durably(file_.path(), target_);
  committed_ = true;
}

}  // namespace yoke
