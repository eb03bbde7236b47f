#pragma once

#include <functional>

namespace glat {

// Runs `work` on this thread. The kernels that it launches share one crew of at most `threads`.
void with_crew(int threads, const std::function<void()>& work);

}  // namespace glat
