#pragma once

#include <yoke/yoke.h>

#include "comm/failure.h"

namespace yoke::v1 {

// Runs `work`, and turns whatever goes wrong inside into one of the two errors that a caller can name.
inline void with_public_errors(FunctionRef<void()> work) {
  const std::optional<Failure> failure = Failure::of(work);
  if (!failure) return;
  if (failure->status == Failure::bad_input_status) throw InputError(failure->message);
  throw Error(failure->message);
}

}  // namespace yoke::v1
