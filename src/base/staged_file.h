#pragma once

#include "base/files.h"

namespace yoke {

// A file that appears under its name whole or not at all: write `file()`, then `commit()`. An earlier file of
// that name stays until then.
class StagedFile {
 public:
  explicit StagedFile(Path target);
  ~StagedFile();
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;

  File& file() { return file_; }
  // Returns once the content and the name are durable.
  void commit();

 private:
  Path target_;
  File file_;
  bool committed_ = false;
};

}  // namespace yoke
